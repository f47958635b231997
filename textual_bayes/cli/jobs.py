"""The commands for stored runs: `jobs`, which lists, shows and controls them, and `export` and `import`."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from textual_bayes.cli import flags
from textual_bayes.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from textual_bayes.client import Client
    from textual_bayes.schemas.jobs import Job
    from textual_bayes.schemas.runs import Run

app = typer.Typer(help="List jobs, or show, cancel, resume, extend, promote or delete one.")

AnyId = Annotated[str, typer.Argument(help="The id of a job, an evaluation, a calibration or a labelling.")]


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
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        jobs = list(islice(connection.client.jobs(), limit))
        live = set() if as_json else _holders_of_names(connection.client, jobs)
    if as_json:
        output.print_json(jobs)
    elif not jobs:
        output.say("No jobs yet. Start one with: textual-bayes fit FILE --prompt-file PROMPT")
    else:
        names = {job.id: f"{job.name} (live)" if job.id in live else job.name or "-" for job in jobs}
        rows = [
            (job.id, names[job.id], job.status, f"{job.progress.done}/{job.progress.total}") for job in jobs
        ]
        output.print_table(rows, ("id", "name", "status", "steps"))


@app.command()
def show(
    job: Annotated[str, typer.Argument(help="A job's name, or the id of any run.")],
    plot: flags.Plot = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Show a job's prompts, diagnostics, calibration, gains and usage, or an evaluation's figures."""
    from textual_bayes.cli import output, runs
    from textual_bayes.cli.connection import connect
    from textual_bayes.schemas.jobs import Job

    with connect(url) as connection:
        run = _find(connection.client, job, by_name=True)
        runs.show(connection.client, run, as_json)
        if isinstance(run, Job) and run.status == "succeeded" and not as_json:
            _print_traffic_and_follow_ups(connection.client, run)
    if plot:
        output.save_plot(run, plot)


@app.command()
def cancel(job: AnyId, url: flags.Url = None, as_json: flags.Json = False) -> None:
    """Stop it. It can be resumed."""
    _act("cancel", job, url, as_json)


@app.command()
def promote(job: AnyId, url: flags.Url = None, as_json: flags.Json = False) -> None:
    """Point a job's name at it, or make a job use one of its calibrations."""
    _act("promote", job, url, as_json)


@app.command()
def resume(
    job: AnyId,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Go on with what was interrupted, cancelled, out of budget or failed."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.runs import follow, report

    caps = flags.given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd)
    with connect(url) as connection:
        run = _find(connection.client, job)
        with connection.working():
            # Raising one cap must not lift the others.
            resumed = connection.client.resume(run, budget=run.budget | caps)
            report(connection, follow(connection, resumed), as_json)


@app.command()
def extend(
    job: flags.JobId,
    steps: Annotated[int, typer.Option(help="How many more steps each chain takes.")],
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Make a new job that takes a succeeded job's chains further."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.runs import follow, report

    with connect(url) as connection, connection.working():
        started = connection.client.extend(job, steps)
        output.warn(started.estimate.warnings if started.estimate else ())
        report(connection, follow(connection, started), as_json)


@app.command()
def delete(job: AnyId, url: flags.Url = None) -> None:
    """Remove an evaluation, a labelling, an unused calibration, or a job with all that belongs to it."""
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        connection.client.delete(_find(connection.client, job))
    print(f"Deleted {job}")


def export(
    job: flags.Job,
    json_file: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. By default it is printed.")
    ] = None,
    url: flags.Url = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Write a job's posterior as JSON. The only examples in it are its demonstrations."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.writing import creating

    with connect(url) as connection:
        document = connection.client.export_posterior(job)
    with creating(json_file) if json_file else nullcontext(sys.stdout) as file:
        print(json.dumps(document), file=file)
    if rows := document.get("labelled_rows"):
        output.warn([f"this export holds {len(rows):,} of your labelled rows: guard it as you do your file"])


def import_(
    file: Annotated[Path, typer.Argument(help="A file from `export`.")],
    name: Annotated[str | None, typer.Option(help="A name to take, in place of the file's.")] = None,
    promote: Annotated[
        bool | None, typer.Option(help="Take the name. By default, unless the job falls short.")
    ] = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Store an exported posterior as a succeeded job."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.json_rows import read_document

    document = read_document(file)
    if not isinstance(document.get("config"), dict):
        raise InvalidInput(f"{file.name}: not a posterior that `export` wrote")
    if name is not None or promote is not None:
        document["config"] |= flags.given(name=name) | {"promote": promote}
    with connect(url) as connection:
        job = connection.client.import_posterior(document)
    if as_json:
        output.print_json(job)
    else:
        output.say(f"Imported as {job.id}" + (f" ({job.name})" if job.name else ""))
        output.warn(job.warnings)


def _holders_of_names(client: Client, jobs: list[Job]) -> set[str]:
    """Returns the ids of the jobs that now answer for these jobs' names."""
    holders = set()
    for name in {job.name for job in jobs if job.name and job.status == "succeeded"}:
        with suppress(NotFound):
            holders.add(client.job(name).id)
    return holders


def _act(action: Literal["cancel", "promote"], id: str, url: str | None, as_json: bool) -> None:
    from textual_bayes.cli import runs
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        client = connection.client
        runs.show(client, getattr(client, action)(_find(client, id)), as_json)


def _find(client: Client, reference: str, by_name: bool = False) -> Run:
    from textual_bayes.schemas.config import ID

    if kind := ID.fullmatch(reference):
        fetch = {
            "job": client.job,
            "eval": client.evaluation,
            "cal": client.calibration,
            "lab": client.labelling,
        }
        try:
            run: Run = fetch[kind[1]](reference)
            return run
        except NotFound:
            if not (by_name and kind[1] == "lab"):  # Version 0.1 allowed a job such a name.
                raise
    if not by_name:
        raise InvalidInput(f"{reference!r} is not an id. A change takes an id, because a name can move")
    return client.job(reference)


def _print_traffic_and_follow_ups(client: Client, job: Job) -> None:
    from textual_bayes.cli import output

    if (live := client.live(job.id)).predictions:
        output.print_live(live)
    follow_ups = [*client.calibrations(job.id), *client.evaluations(job.id), *client.labellings(job.id)]
    if len(follow_ups) > 1:
        has_labellings = follow_ups[-1].id.startswith("lab_")
        output.heading(
            "Calibrations, evaluations and labellings" if has_labellings else "Calibrations and evaluations"
        )
        rows = [
            (
                each.id,
                "in use" if getattr(each, "current", False) else each.status,
                f"{each.created_at:%Y-%m-%d %H:%M}",
            )
            for each in follow_ups
        ]
        output.print_table(rows, ("id", "status", "started (UTC)"))
