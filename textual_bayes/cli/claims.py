"""The `claims` commands, which split, score, label and filter the claims of long answers."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from textual_bayes.cli import flags
from textual_bayes.cli.flags import given
from textual_bayes.errors import InvalidInput, ModelError
from textual_bayes.files.columns import Layout

app = typer.Typer(help="Filter long answers claim by claim.", no_args_is_help=True)

Input = Annotated[str, typer.Argument(help="The question.")]
Answer = Annotated[str | None, typer.Option(help="An answer that you have. Otherwise the job writes one.")]
Judge = Annotated[bool, typer.Option("--judge", help="Also have the judge label each claim.")]


@app.command()
def split(
    job: flags.Job,
    input: Input,
    answer: Annotated[str, typer.Argument(help="The answer to split.")],
    timeout_seconds: flags.TimeoutSeconds = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Split an answer into claims."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        result = connection.client.split_claims(job, input, answer, timeout_seconds=timeout_seconds)
    if as_json:
        output.print_json(result)
    else:
        output.say("\n".join(result.claims) or "No claims.")


@app.command()
def score(
    job: flags.Job,
    input: Input,
    answer: Answer = None,
    context: flags.Context = None,
    timeout_seconds: flags.TimeoutSeconds = None,
    judge: Judge = False,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Score each claim by its support among the job's other answers."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    options = given(answer=answer, context=context, timeout_seconds=timeout_seconds)
    with connect(url) as connection:
        scored = connection.client.score_claims(job, input, judge=judge, **options)
    (output.print_json if as_json else output.print_scored_claims)(scored)


@app.command()
@flags.reads_files
def export(
    job: flags.Job,
    file: Annotated[Path, typer.Argument(help="Inputs that the job was not fitted on.")],
    csv_file: Annotated[Path, typer.Option("--output", "-o", help="A new CSV file.")],
    judge: Judge = False,
    url: flags.Url = None,
    *,
    layout: Layout,
) -> None:
    """Answer each input, and write its scored claims to a sheet for labelling."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.claims import SheetWriter
    from textual_bayes.files.examples import read
    from textual_bayes.files.writing import SHEET_ENCODING, creating
    from textual_bayes.schemas.claims import MOST_LABELLED, MOST_LABELLED_CLAIMS

    rows = read(file, replace(layout, targets="optional"))
    if len(rows) > MOST_LABELLED:
        raise InvalidInput(f"{file.name}: a calibration takes at most {MOST_LABELLED:,} answers")
    with connect(url) as connection:
        job_id = connection.client.job(job).id  # Keep to one job, even if its name moves to another.
        counts: list[int] = []
        with creating(csv_file, SHEET_ENCODING, keep=lambda: bool(counts)) as sheet:
            writer = SheetWriter(sheet)
            for number, row in enumerate(rows, start=1):
                try:
                    scored = connection.client.score_claims(job_id, **row, judge=judge)
                except (InvalidInput, ModelError) as error:  # The other rows are still worth having.
                    output.warn([f"row {number} is left out: {error}"])
                    continue
                if sum(counts) + len(scored.claims) > MOST_LABELLED_CLAIMS:
                    output.warn([f"stopped at row {number}: the limit is {MOST_LABELLED_CLAIMS:,} claims"])
                    break
                writer.add(scored)
                counts.append(len(scored.claims))
                output.warn(f"row {number}: {warning}" for warning in scored.warnings)
                output.say(f"Answered {number:,} of {len(rows):,}", output.err)
    if not counts:
        raise InvalidInput(f"{file.name}: no row got an answer")
    output.say(f"Put yes or no under 'correct', then: textual-bayes claims calibrate {job_id} {csv_file}")


@app.command()
def calibrate(
    job: flags.JobId,
    file: Annotated[Path, typer.Argument(help="A sheet from `claims export`, with every claim labelled.")],
    alpha: flags.Alpha = None,
    required_fraction: Annotated[
        float | None, typer.Option(help="The share of the kept claims that must be correct.")
    ] = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Set the job's threshold from labelled claims. Its old calibration is kept."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.claims import read_labelled_claims

    sheet, target = read_labelled_claims(file, job), given(alpha=alpha, required_fraction=required_fraction)
    with connect(url) as connection:
        run = connection.client.calibrate_claims(job, sheet.answers, labelled_by=sheet.labelled_by, **target)
    (output.print_json if as_json else output.print_calibration)(run)


@app.command("filter")
def filter_(
    job: flags.Job,
    input: Input,
    answer: Answer = None,
    context: flags.Context = None,
    timeout_seconds: flags.TimeoutSeconds = None,
    rewrite: Annotated[bool, typer.Option("--rewrite", help="Write the kept claims as prose.")] = False,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Answer with only the claims that pass the job's threshold."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    options = given(answer=answer, context=context, timeout_seconds=timeout_seconds)
    with connect(url) as connection:
        filtered = connection.client.filter_claims(job, input, rewrite=rewrite, **options)
    (output.print_json if as_json else output.print_filtered)(filtered)
