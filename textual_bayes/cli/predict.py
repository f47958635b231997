"""`predict`, `score` and `feedback`: ask a job for answers, and tell it how they turned out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textual_bayes.cli import flags
from textual_bayes.errors import TextualBayesError
from textual_bayes.text import shorten

if TYPE_CHECKING:
    from textual_bayes.schemas.predictions import Failure, Prediction

ROWS_AT_ONCE = 8
"""Few, so that answers appear as they come, and Ctrl-C wastes little."""

Samples = Annotated[int | None, typer.Option(help="Draw exactly so many answers.")]


def predict(
    job: flags.Job,
    input: Annotated[str, typer.Argument(help="The text to answer, or a file of inputs.")],
    context: flags.Context = None,
    samples: Samples = None,
    input_column: flags.InputColumn = None,
    context_column: flags.ContextColumn = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Answer with a job's sampled prompts."""
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.columns import Columns
    from textual_bayes.files.examples import read_examples

    columns = Columns(input_column, context_column, targets="ignored")
    rows = read_examples(Path(input), columns) if _names_a_file(input) else None
    with connect(url) as connection:
        client = connection.client
        if rows is None:
            prediction = client.predict(job, input, context=context, samples=samples)
            (display.print_json if as_json else display.print_prediction)(prediction)
        else:
            rows = [{"context": context} | row for row in rows]
            _answer_all(lambda batch: client.predict_batch(job, batch, samples=samples), rows, as_json)


def score(
    job: flags.Job,
    input: Annotated[str, typer.Argument(help="The text that was answered.")],
    answer: Annotated[str, typer.Argument(help="The answer that you have.")],
    context: flags.Context = None,
    samples: Samples = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Say how far a job supports an answer that you already have."""
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        scored = connection.client.score(job, input, answer, context=context, samples=samples)
    (display.print_json if as_json else display.print_prediction)(scored)


def feedback(
    prediction: Annotated[str, typer.Argument(help="A prediction's id, from `predict --json`.")],
    target: Annotated[list[str], typer.Argument(help="The right answer, or several accepted ones.")],
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Report the right answer to an earlier prediction."""
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        noted = connection.client.feedback(prediction, target)
    if as_json:
        display.print_json(noted)
        return
    verdicts = {True: "was right", False: "was wrong", None: "could not be graded"}
    display.say(f"Noted: the prediction {verdicts[noted.correct]}.")
    display.warn(noted.warnings)


def _names_a_file(text: str) -> bool:
    from textual_bayes.files.examples import SUFFIXES

    # A misspelt file name must be an error, not a question that gets a confident answer.
    # `os.path`, because `Path` raises on a question that is too long to be a name.
    return os.path.isfile(text) or (text.lower().endswith(SUFFIXES) and " " not in text)  # noqa: PTH113


def _answer_all(
    ask: Callable[[Sequence[dict[str, Any]]], Iterable[Prediction | Failure]],
    rows: Sequence[dict[str, Any]],
    as_json: bool,
) -> None:
    """A row that fails does not lose the answers to the others, and nor does Ctrl-C."""
    from textual_bayes.cli import display
    from textual_bayes.schemas.predictions import Failure

    results: list[Prediction | Failure] = []
    try:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            batch = rows[start : start + ROWS_AT_ONCE]
            for row, result in zip(batch, ask(batch), strict=True):
                results.append(result)
                if isinstance(result, Failure):
                    display.say(f"row {len(results)}: {result.error}", display.err)
                elif not as_json:
                    display.say(shorten(" ".join(row["input"].split()), 100))
                    display.print_prediction(result, indent="  ")
            if all(isinstance(each, Failure) and each.code != "InvalidInput" for each in results[start:]):
                break  # The fault is the model's, and not the rows'.
    finally:
        if as_json and results:
            display.print_json(results)
    if missing := len(rows) - sum(not isinstance(result, Failure) for result in results):
        raise TextualBayesError(f"{missing:,} of {len(rows):,} rows got no answer")
