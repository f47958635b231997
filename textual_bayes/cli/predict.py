"""`predict`, `score` and `feedback`: ask a job for answers, and tell it how they turned out."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from textual_bayes.cli import flags
from textual_bayes.errors import InvalidInput
from textual_bayes.files.layout import Layout

Samples = Annotated[int | None, typer.Option(help="Draw exactly so many answers.")]


@flags.reads_files
def predict(
    job: flags.Job,
    input: Annotated[str, typer.Argument(help="The text to answer, or a file of inputs.")],
    context: flags.Context = None,
    samples: Samples = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new CSV file for the answers to a file of inputs."),
    ] = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
    *,
    layout: Layout,
) -> None:
    """Answer with a job's sampled prompts."""
    from textual_bayes.cli import display, reports
    from textual_bayes.cli.batches import answer_all
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.examples import SUFFIXES, read

    rows = read(input, replace(layout, targets="ignored")) if _names_a_file(input) else None
    if output and (rows is None or output.suffix.lower() != ".csv"):
        raise InvalidInput("--output takes a name that ends in .csv, and goes with a file of inputs")
    if rows is None and input.lower().endswith(SUFFIXES):
        layout.notify("no file has this name, so it is answered as a question.")
    with connect(url) as connection:
        client = connection.client
        if rows is None:
            prediction = client.predict(job, input, context=context, samples=samples)
            (display.print_json if as_json else reports.print_prediction)(prediction)
            return
        rows = [{"context": context} | row for row in rows]
        answer_all(partial(client.predict_batch, samples=samples), job, rows, as_json, output)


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
    from textual_bayes.cli import display, reports
    from textual_bayes.cli.connection import connect

    with connect(url) as connection:
        scored = connection.client.score(job, input, answer, context=context, samples=samples)
    (display.print_json if as_json else reports.print_prediction)(scored)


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
