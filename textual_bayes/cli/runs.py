"""How a command starts a run of any kind, waits for it and reports it."""

from collections.abc import Callable
from typing import Any, TypeVar

from textual_bayes.cli import output
from textual_bayes.cli.connection import Connection
from textual_bayes.client import Client
from textual_bayes.display import formatting, labelling
from textual_bayes.errors import TextualBayesError
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.evaluations import Evaluation
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.labellings import Labelling
from textual_bayes.schemas.runs import Estimate, Run

RunT = TypeVar("RunT", bound=Run)


def estimate_and_run(
    connection: Connection,
    estimate: Callable[..., Estimate],
    start: Callable[..., RunT],
    body: dict[str, Any],
    only_estimate: bool,
    as_json: bool,
) -> RunT | None:
    """Prints the estimate and, unless `only_estimate`, carries out the run and returns it."""
    # This also checks the request, so that a mistake need not wait for a model to download.
    expected = estimate(**body)
    if only_estimate:
        (output.print_json if as_json else output.print_estimate)(expected)
        return None
    output.print_estimate(expected, output.err)
    with connection.working():
        report(connection, ended := follow(connection, start(**body)), as_json)
    return ended


def follow(connection: Connection, started: RunT) -> RunT:
    """Returns the run once it has ended. It shows a progress bar, and says what to do after Ctrl-C."""
    try:
        return connection.client.wait(started, progress=True)
    except KeyboardInterrupt:
        if connection.backend:
            advice = (
                f"Stopping. The finished steps are saved. To go on: textual-bayes jobs resume {started.id}"
            )
        else:
            advice = f"It goes on at the server. To stop it: textual-bayes jobs cancel {started.id}"
        output.say(advice, output.err)
        raise


def report(connection: Connection, ended: Run, as_json: bool = False) -> None:
    """Prints a run that has ended, and fails the command unless the run succeeded."""
    if as_json or ended.status == "succeeded":
        show(connection.client, ended, as_json)
    if ended.status != "succeeded":
        raise TextualBayesError(
            f"{ended.id} ended as {ended.status}" + (f": {ended.error}" if ended.error else "")
        )


def show(client: Client, run: Run, as_json: bool) -> None:
    if as_json:
        output.print_json(run)
    elif isinstance(run, Job):
        output.print_job(run, client.samples(run.id))
    elif isinstance(run, Evaluation):
        output.print_evaluation(run)
    elif isinstance(run, CalibrationRun):
        output.print_calibration(run)
    elif isinstance(run, Labelling):
        for line in (*formatting.state(f"Labelling {run.id} of {run.job}", run), *labelling.outcome(run)):
            output.say(line)
        output.print_titled(formatting.usage_table(run.usage))
