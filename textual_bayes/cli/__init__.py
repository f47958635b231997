"""The `textual-bayes` command. Commands import what they need when they run, so `--help` answers at once."""

import io
import logging
import signal
import sys
from types import FrameType

import typer

from textual_bayes._version import __version__
from textual_bayes.cli import (
    claims,
    data,
    demo,
    evaluate,
    fit,
    jobs,
    label,
    predict,
    refit,
    review,
    servers,
    spending,
)
from textual_bayes.common.text import printable
from textual_bayes.errors import TextualBayesError

app = typer.Typer(
    help="LLM answers with a confidence, from a Bayesian posterior over prompts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(predict.score)
app.command()(label.label)
app.command()(review.predictions)
app.command()(review.rows)
app.command()(predict.feedback)
app.command()(refit.refit)
app.command()(evaluate.evaluate)
app.command()(evaluate.recalibrate)
app.command()(jobs.export)
app.command("import")(jobs.import_)
app.add_typer(jobs.app, name="jobs")
app.add_typer(claims.app, name="claims")
app.add_typer(data.app, name="data")
for command in (
    servers.serve,
    servers.worker,
    servers.surrogate,
    servers.migrate,
    servers.doctor,
    spending.spending,
):
    app.command(rich_help_panel="Running the service")(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    # The command reports a run's failure itself, so a worker's warning would repeat it.
    logging.getLogger("textual_bayes.workers").setLevel(logging.ERROR)


def main() -> None:
    """Runs the command line. A `TextualBayesError` ends it with `error: ...` and exit status 1."""
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal's encoding may lack a user's letters.
    try:
        app(prog_name="textual-bayes")
    except TextualBayesError as error:
        sys.exit(f"error: {printable(str(error))}")


def _interrupt(number: int, frame: FrameType | None) -> None:
    # The first signal asks for a clean stop. A second kills the process, which loses no saved step.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise KeyboardInterrupt
