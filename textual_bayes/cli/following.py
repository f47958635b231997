"""Following a job to its end, with a progress bar."""

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from textual_bayes.cli import display
from textual_bayes.cli.connection import Connection
from textual_bayes.errors import TextualBayesError
from textual_bayes.schemas.replies import Job

REPORTS = 10
"""Where there is no terminal to redraw, progress is this many lines."""


def follow(connection: Connection, job_id: str) -> Job:
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(*columns, console=display.err, disable=not display.err.is_terminal)
    bar = progress.add_task("Starting chains", total=None)
    reported = 0

    def show(job: Job) -> None:
        nonlocal reported
        done, total = job.progress.done, job.progress.total
        doing = "Waiting for a model" if job.waiting else "Sampling prompts" if done else "Starting chains"
        progress.update(bar, description=doing, completed=done, total=total)
        if progress.disable and done * REPORTS // total > reported:
            reported = done * REPORTS // total
            display.say(f"{doing}: {done:,} of {total:,} steps", display.err)

    try:
        with progress:
            return connection.client.wait(job_id, on_progress=show)
    except KeyboardInterrupt:
        if connection.backend:
            advice = f"Stopping. The finished steps are saved. To go on: textual-bayes jobs resume {job_id}"
        else:
            advice = f"The job goes on at the server. To stop it: textual-bayes jobs cancel {job_id}"
        display.say(advice, display.err)
        raise


def report(connection: Connection, job: Job, as_json: bool = False) -> None:
    """Print a job that has ended, and fail the command unless it succeeded."""
    if as_json:
        display.print_json(job)
    elif job.status == "succeeded":
        display.print_job(job, connection.client.samples(job.id))
    if job.status != "succeeded":
        reason = f": {job.error}" if job.error else ""
        raise TextualBayesError(f"job {job.id} ended as {job.status}{reason}")
