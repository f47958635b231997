"""`jobs`: list jobs, and look at or control one."""

from itertools import islice
from typing import Annotated, Literal

import typer

from textual_bayes.cli import flags

app = typer.Typer(help="List jobs, or show, cancel, resume, extend, promote or delete one.")

JobId = Annotated[str, typer.Argument(help="A job's id.")]


@app.callback(invoke_without_command=True)
def list_jobs(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, help="How many to list, newest first.")] = 100,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    if context.invoked_subcommand:
        if url or as_json:
            raise typer.BadParameter(f"put --url and --json after '{context.invoked_subcommand}'")
        return
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        jobs = list(islice(connection.client.jobs(), limit))
    if as_json:
        display.print_json(jobs)
    elif not jobs:
        display.say("No jobs yet. Start one with: textual-bayes fit FILE --constraints TEXT")
    else:
        rows = [
            (job.id, job.name or "-", job.status, f"{job.progress.done}/{job.progress.total}") for job in jobs
        ]
        display.print_table(rows, ("id", "name", "status", "steps"))


@app.command()
def show(
    job: Annotated[str, typer.Argument(help="A job's id or name.")],
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Show a job's prompts, diagnostics and usage."""
    _act("job", job, url, as_json)


@app.command()
def cancel(job: JobId, url: flags.Url = None, as_json: flags.Json = False) -> None:
    """Stop a job. It can be resumed."""
    _act("cancel", job, url, as_json)


@app.command()
def promote(job: JobId, url: flags.Url = None, as_json: flags.Json = False) -> None:
    """Point a job's name at it."""
    _act("promote", job, url, as_json)


@app.command()
def resume(
    job: JobId,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Go on with a job that was interrupted, cancelled, out of budget or failed."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.following import follow, report

    caps = flags.given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd)
    with connect(url) as connection:
        # Raising one cap must not lift the others.
        budget = connection.client.job(job).config["budget"] | caps
        with connection.working():
            connection.client.resume(job, budget=budget)
            report(connection, follow(connection, job), as_json)


@app.command()
def extend(
    job: JobId,
    steps: Annotated[int, typer.Option(help="How many more steps each chain takes.")],
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Make a new job that takes a succeeded job's chains further."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.following import follow, report

    with connect(url) as connection, connection.working():
        report(connection, follow(connection, connection.client.extend(job, steps).id), as_json)


@app.command()
def delete(job: JobId, url: flags.Url = None) -> None:
    """Remove a job, with its examples and samples."""
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        connection.client.delete(job)
    print(f"Deleted {job}")


def _act(action: Literal["job", "cancel", "promote"], reference: str, url: str | None, as_json: bool) -> None:
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        job = getattr(connection.client, action)(reference)
        if as_json:
            display.print_json(job)
        else:
            display.print_job(job, connection.client.samples(job.id))
