"""`predict`: answer one input, or a file of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textual_bayes.cli import flags
from textual_bayes.errors import InvalidInput, ModelError, TextualBayesError
from textual_bayes.text import shorten

if TYPE_CHECKING:
    from textual_bayes.schemas.replies import Prediction

FAILURES_IN_A_ROW = 3
"""After this many, the fault is the model's and not the rows'."""


def predict(
    job: Annotated[str, typer.Argument(help="A job's id or name.")],
    input: Annotated[str, typer.Argument(help="The text to answer, or a file of inputs.")],
    context: Annotated[str | None, typer.Option(help="A passage to answer from.")] = None,
    samples: Annotated[int | None, typer.Option(help="How many answers to draw.")] = None,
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

    columns = Columns(input_column, context_column, labelled=False)
    rows = read_examples(Path(input), columns) if _names_a_file(input) else None
    with connect(url) as connection:

        def ask(row: dict[str, Any]) -> Prediction:
            return connection.client.predict(
                job, row["input"], context=row.get("context", context), samples=samples
            )

        if rows is None:
            (display.print_json if as_json else display.print_prediction)(ask({"input": input}))
        else:
            _answer_all(ask, rows, as_json)


def _names_a_file(text: str) -> bool:
    from textual_bayes.files.examples import SUFFIXES

    # A misspelt file name must be an error, not a question that gets a confident answer.
    # `os.path`, because `Path` raises on a question that is too long to be a name.
    return os.path.isfile(text) or (text.lower().endswith(SUFFIXES) and " " not in text)  # noqa: PTH113


def _answer_all(
    ask: Callable[[dict[str, Any]], Prediction], rows: Sequence[dict[str, Any]], as_json: bool
) -> None:
    """A row that fails does not lose the answers to the others, and nor does Ctrl-C."""
    from textual_bayes.cli import display

    results: list[Prediction | dict[str, str]] = []
    failures = 0
    try:
        for number, row in enumerate(rows, start=1):
            if not as_json:
                display.say(shorten(" ".join(row["input"].split()), 100))
            try:
                results.append(prediction := ask(row))
            except (InvalidInput, ModelError) as error:
                results.append({"error": str(error)})
                display.say(f"row {number}: {error}", display.err)
                failures += isinstance(error, ModelError)
                if failures == FAILURES_IN_A_ROW:
                    display.say("Stopping, because the model keeps failing.", display.err)
                    break
            else:
                failures = 0
                if not as_json:
                    display.print_prediction(prediction, indent="  ")
    finally:
        if as_json and results:
            display.print_json(results)
    if missing := len(rows) - sum(not isinstance(result, dict) for result in results):
        raise TextualBayesError(f"{missing:,} of {len(rows):,} rows got no answer")
