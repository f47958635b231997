"""The `label` command, which answers every row of a file on the workers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from textual_bayes.cli import flags
from textual_bayes.errors import InvalidInput, TextualBayesError
from textual_bayes.files.columns import Layout

if TYPE_CHECKING:
    from textual_bayes.cli.connection import Connection
    from textual_bayes.files.sheets import Sheet
    from textual_bayes.schemas.labellings import Labelling


@flags.reads_files
def label(
    job: flags.Job,
    file: Annotated[Path, typer.Argument(help="The rows: CSV, TSV, text, xlsx, JSON (Lines) or Parquet.")],
    out: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A new .csv, .tsv, .xlsx, .jsonl or .parquet file for the result."
        ),
    ] = None,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    estimate: flags.Estimate = False,
    url: flags.Url = None,
    as_json: flags.Json = False,
    *,
    layout: Layout,
) -> None:
    """Answer every row of a file, and write it out with the answers. The same command again resumes."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    if out is None and not estimate:
        raise InvalidInput("name the file to write with --output, as in --output labelled.csv")
    sheet = _read(file, out, layout)
    budget = flags.given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd)
    with connect(url) as connection:
        client = connection.client
        if estimate or out is None:
            cost = client.estimate_labelling(job, sheet, budget=budget)
            (output.print_json if as_json else output.print_estimate)(cost)
            return
        _finish(connection, _run(connection, job, sheet, out, budget), sheet, out, as_json)


def _read(file: Path, out: Path | None, layout: Layout) -> Sheet:
    """Reads through the file, and refuses an output that could not be written once the work is paid for."""
    from textual_bayes.files.outputs import check_folder, check_format, renamed_columns
    from textual_bayes.files.sheets import open_sheet

    if layout.skip_bad_rows or layout.target_column:
        raise InvalidInput(
            "`label` keeps every row and column, so it takes no --skip-bad-rows or --target-column"
        )
    sheet = open_sheet(file, layout)
    if out:
        check_format(out.suffix.lower(), sheet.size)
        check_folder(out)
    for old, new in renamed_columns(sheet).items():
        layout.notify(f"{file.name}: the output adds a column like {old!r}, so this one becomes {new!r}.")
    return sheet


def _run(connection: Connection, job: str, sheet: Sheet, out: Path, budget: dict[str, float]) -> Labelling:
    """Starts or resumes the labelling, and returns it once it has ended."""
    from textual_bayes.cli import output
    from textual_bayes.files.outputs import already_there

    client = connection.client
    if out.exists():  # Nothing is spent on it. If an earlier command wrote it, writing it again will tell.
        for earlier in client.labellings(job):
            if earlier.digest == sheet.digest and earlier.status == "succeeded":
                return earlier
        raise already_there(out)
    output.print_estimate(client.estimate_labelling(job, sheet, budget=budget), output.err)
    run = None
    try:
        with connection.working():
            run = client.label(job, sheet, budget=budget, progress=True)
            if run.is_active:
                output.say(f"Labelling {sheet.count:,} rows, as {run.id}.", output.err)
            output.warn(run.warnings)
            ended = client.wait(run, progress=True) if run.is_active else run
            output.warn(each for each in ended.warnings if each not in run.warnings)
            return ended
    except KeyboardInterrupt:
        if run and not connection.backend:
            output.say(
                f"It goes on at the server. To stop it: textual-bayes jobs cancel {run.id}", output.err
            )
        output.say("The labels so far are saved. To go on, give the same command again.", output.err)
        raise


def _finish(connection: Connection, run: Labelling, sheet: Sheet, out: Path, as_json: bool) -> None:
    """Writes what there is, and fails the command unless that is all. Only a whole file gets `out`'s name."""
    from textual_bayes.cli import output, runs
    from textual_bayes.files.outputs import labelled_table, write_table

    client = connection.client
    table = labelled_table(sheet, client.labels(run))
    if run.status != "succeeded":
        if done := run.progress.done:
            # Each stop has its own name, as an earlier file may have been edited, or be the input.
            part = out.with_name(f"{out.stem}.partial-{run.id[-6:]}-{done}{out.suffix}")
            if not part.exists():
                write_table(part, table)
            output.say(f"The {done:,} rows that are labelled so far are in {part}.", output.err)
        remedy = " with a larger budget" if run.status == "budget_exhausted" else ""
        output.say(f"To go on, give the same command again{remedy}.", output.err)
        runs.report(connection, run, as_json)  # It raises.
    write_table(out, table)
    runs.show(client, run, as_json)
    output.say(f"Wrote {out}.", output.err if as_json else output.out)
    if run.counts and run.counts.errors == sheet.count:
        raise TextualBayesError(f"no row got an answer. The first error: {next(client.labels(run)).error}")
