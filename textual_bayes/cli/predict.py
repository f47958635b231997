"""The `predict`, `score` and `feedback` commands, which ask a job for answers and report the right ones."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textual_bayes.cli import flags
from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput, TextualBayesError
from textual_bayes.files.columns import Layout

if TYPE_CHECKING:
    from textual_bayes.schemas.predictions import Failure, Prediction

Ask = Callable[[str, Sequence[dict[str, Any]]], Iterable["Prediction | Failure"]]

ROWS_AT_ONCE = 8
"""The rows of a file in one request. They are few, so that answers appear soon and Ctrl-C wastes little."""
PATIENCE_SECONDS = 120
"""The longest that some rows wait, in all, for a server or a provider that has asked them to."""
_POINTER = "for a large file, `textual-bayes label` is faster, keeps the file's columns and can resume."
_CSV_FIELDS = ("answer", "confidence", "calibrated", "abstain", "id", "error")

Samples = Annotated[int | None, typer.Option(help="Draw exactly so many answers.")]


@flags.reads_files
def predict(
    job: flags.Job,
    input: Annotated[str, typer.Argument(help="The text to answer, or a file of inputs.")],
    context: flags.Context = None,
    samples: Samples = None,
    timeout_seconds: flags.TimeoutSeconds = None,
    csv_file: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new CSV file for the answers to a file of inputs."),
    ] = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
    *,
    layout: Layout,
) -> None:
    """Answer with a job, and say how far to trust it. For a large file, use `label`."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.examples import SUFFIXES, read

    rows = read(input, replace(layout, targets="ignored")) if _names_a_file(input) else None
    if csv_file and (rows is None or csv_file.suffix.lower() != ".csv"):
        raise InvalidInput("--output takes a name that ends in .csv, and goes with a file of inputs")
    if rows is None and input.lower().endswith(SUFFIXES):
        layout.notify("no file has this name, so it is answered as a question.")
    with connect(url) as connection:
        client, options = connection.client, flags.given(samples=samples, timeout_seconds=timeout_seconds)
        if rows is None:
            prediction = client.predict(job, input, context=context, **options)
            (output.print_json if as_json else output.print_prediction)(prediction)
            return
        rows = [{"context": context} | row for row in rows]
        layout.notify(_POINTER)
        ask = partial(_patiently, partial(client.predict_batch, **options))
        _answer_rows(ask, job, rows, as_json, csv_file)


def score(
    job: flags.Job,
    input: Annotated[str, typer.Argument(help="The text that was answered.")],
    answer: Annotated[str, typer.Argument(help="The answer that you have.")],
    context: flags.Context = None,
    samples: Samples = None,
    timeout_seconds: flags.TimeoutSeconds = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Say how far a job supports an answer that you already have."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    options = flags.given(samples=samples, timeout_seconds=timeout_seconds)
    with connect(url) as connection:
        scored = connection.client.score(job, input, answer, context=context, **options)
    (output.print_json if as_json else output.print_prediction)(scored)


def feedback(
    prediction: Annotated[str, typer.Argument(help="A prediction's id, from `predict --json`.")],
    target: Annotated[
        list[str],
        typer.Argument(help="The right answer, or several accepted ones. For a set, its labels or []."),
    ],
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Report the right answer to an earlier prediction."""
    from textual_bayes.cli import output
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        noted = connection.client.feedback(prediction, target)
    if as_json:
        output.print_json(noted)
        return
    verdicts = {True: "was right", False: "was wrong", None: "could not be graded"}
    output.say(f"Noted: the prediction {verdicts[noted.correct]}.")
    if wrong := [name for name, is_right in (noted.fields or {}).items() if not is_right]:
        output.say(f"Wrong: {', '.join(wrong)}.")
    output.warn(noted.warnings)


def _names_a_file(text: str) -> bool:
    from textual_bayes.files.examples import SUFFIXES

    # A misspelt file name must be an error, not a question that gets a confident answer.
    # `Path.is_file` would raise on a question that is too long to be a file's name.
    return os.path.isfile(text) or (text.lower().endswith(SUFFIXES) and " " not in text)  # noqa: PTH113


def _patiently(ask: Ask, job: str, rows: Sequence[dict[str, Any]]) -> list["Prediction | Failure"]:
    """Returns a result for each row. Those that are told to come back later are asked again then."""
    from textual_bayes.cli import output

    results: dict[int, Prediction | Failure] = {}
    waiting, waited = list(range(len(rows))), 0.0
    while True:
        try:
            results |= zip(waiting, ask(job, [rows[place] for place in waiting]), strict=True)
            waits = {place: getattr(results[place], "retry_after", None) for place in waiting}
            waiting = [place for place, seconds in waits.items() if seconds is not None]
            pause = max(1, *(seconds or 0 for seconds in waits.values()))
            if not waiting or waited + pause > PATIENCE_SECONDS:
                return [results[place] for place in range(len(rows))]
        except TextualBayesError as error:
            pause = max(1, error.retry_after or 0)
            if error.retry_after is None or waited + pause > PATIENCE_SECONDS:
                if not results:
                    raise
                return [results[place] for place in range(len(rows))]
        job = next((each.job for each in results.values() if hasattr(each, "job")), job)
        output.say(f"Waiting {pause:,.0f} s, as the server asked.", output.err)
        time.sleep(pause)
        waited += pause


def _answer_rows(
    ask: Ask,
    job: str,
    rows: Sequence[dict[str, Any]],
    as_json: bool,
    csv_file: Path | None,
) -> None:
    """Prints and saves an answer for each row. Neither a failed row nor Ctrl-C loses the other answers."""
    from textual_bayes.cli import output
    from textual_bayes.files.writing import SHEET_ENCODING, creating, write_rows
    from textual_bayes.schemas.predictions import Failure, Prediction

    results: list[Prediction | Failure] = []

    def has_answers() -> bool:
        return any(isinstance(result, Prediction) for result in results)

    with ExitStack() as stack:
        if sheet := csv_file and stack.enter_context(creating(csv_file, SHEET_ENCODING, keep=has_answers)):
            write_rows(sheet, [("input", "context", *_CSV_FIELDS)])
        if as_json:
            stack.callback(lambda: output.print_json(results) if results else None)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            batch = rows[start : start + ROWS_AT_ONCE]
            for row, result in zip(batch, ask(job, batch), strict=True):
                results.append(result)
                job = getattr(result, "job", job)  # Keep to one job, even if its name moves to another.
                if sheet:
                    cells = (getattr(result, field, None) for field in _CSV_FIELDS)
                    write_rows(sheet, [(row["input"], row["context"], *cells)])
                if isinstance(result, Failure):
                    output.say(f"row {len(results)}: {result.error}", output.err)
                elif not as_json:
                    output.say(shorten(" ".join(row["input"].split()), 100))
                    output.print_prediction(result, indent="  ")
            if all(isinstance(each, Failure) and each.code != "InvalidInput" for each in results[start:]):
                break  # The model is failing, so the later rows would fail too.
    if missing := len(rows) - sum(not isinstance(result, Failure) for result in results):
        raise TextualBayesError(f"{missing:,} of {len(rows):,} rows got no answer")
