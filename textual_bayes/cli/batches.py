"""Answering a file of inputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

from textual_bayes.cli import display
from textual_bayes.errors import TextualBayesError
from textual_bayes.files.cells import write_rows
from textual_bayes.schemas.predictions import Failure, Prediction
from textual_bayes.text import shorten

ROWS_AT_ONCE = 8
"""Few, so that answers appear as they come, and Ctrl-C wastes little."""

_FIELDS = ("answer", "confidence", "calibrated", "abstain", "id", "error")


def answer_all(
    ask: Callable[[Sequence[dict[str, Any]]], Iterable[Prediction | Failure]],
    rows: Sequence[dict[str, Any]],
    as_json: bool,
    sheet: TextIO | None,
) -> None:
    """A row that fails does not lose the answers to the others, and nor does Ctrl-C."""
    results: list[Prediction | Failure] = []
    if sheet:
        write_rows(sheet, [("input", "context", *_FIELDS)])
    try:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            batch = rows[start : start + ROWS_AT_ONCE]
            for row, result in zip(batch, ask(batch), strict=True):
                results.append(result)
                if sheet:
                    cells = (getattr(result, field, None) for field in _FIELDS)
                    write_rows(sheet, [(row["input"], row["context"], *cells)])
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
