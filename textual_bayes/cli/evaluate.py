"""The `evaluate` and `recalibrate` commands, which start a follow-up of a job that has succeeded."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from textual_bayes.cli import flags
from textual_bayes.cli.flags import given
from textual_bayes.errors import InvalidInput, TextualBayesError
from textual_bayes.files.columns import Layout

if TYPE_CHECKING:
    from textual_bayes.evaluation.report import Method, MethodReport
    from textual_bayes.schemas.jobs import Job


@flags.reads_files
def evaluate(
    job: flags.Job,
    file: Annotated[Path, typer.Argument(help="Labelled rows that the job was not fitted on.")],
    against: Annotated[
        str | None, typer.Option(metavar="JOB", help="Compare with this job, in place of the baselines.")
    ] = None,
    min_accuracy: Annotated[
        float | None,
        typer.Option(help="Exit with 1 if the job gets less than this share of the rows right, such as 0.9."),
    ] = None,
    calibration_file: Annotated[
        Path | None, typer.Option(help="Rows to calibrate on. By default, each fifth of FILE uses the rest.")
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(help="Such as posterior,cot. By default, all that apply."),
    ] = None,
    samples: Annotated[int | None, typer.Option(help="Answers to each question, from every method.")] = None,
    baseline_prompt: Annotated[str | None, typer.Option(help="What the baselines start from.")] = None,
    unanswerable: Annotated[
        bool, typer.Option(help="Also ask without the context, and with another.")
    ] = True,
    max_error: flags.MaxError = None,
    seed: Annotated[int | None, typer.Option(help="The seed of every random draw.")] = None,
    plot: flags.Plot = None,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    estimate: flags.Estimate = False,
    url: flags.Url = None,
    as_json: flags.Json = False,
    *,
    layout: Layout,
) -> None:
    """Compare a job's accuracy and confidence with baselines or with another job, on your own rows."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.output import check_plot_path, save_plot
    from textual_bayes.cli.runs import estimate_and_run
    from textual_bayes.files.examples import read

    if plot:
        check_plot_path(plot)
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise InvalidInput("--min-accuracy must be a share between 0 and 1, such as 0.9")
    body = given(
        job=job,
        against=against,
        methods=methods and [method.strip() for method in methods.split(",")],
        samples=samples,
        baseline_prompt=baseline_prompt,
        unanswerable=unanswerable,
        max_error=max_error,
        seed=seed,
        budget=given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd),
    )
    with connect(url) as connection:
        client = connection.client
        tested = client.job(job)
        layout = layout.for_job(tested.config)
        if min_accuracy is not None:
            served = "served" if against else _served_method(tested)
            body |= {"methods": [*body["methods"], served]} if methods else {}
        body["examples"] = read(file, layout)
        body |= given(calibration_examples=calibration_file and read(calibration_file, layout))
        ended = estimate_and_run(
            connection, client.estimate_evaluation, client.evaluate, body, estimate, as_json
        )
    if plot and ended:
        save_plot(ended, plot)
    if min_accuracy is not None and ended and ended.report:
        _check_accuracy(ended.report.methods[served], min_accuracy)


def _served_method(job: "Job") -> "Method":
    """Returns the method that answers as the job does. Without a calibration, that is a plain vote."""
    if job.config["answer_type"] == "long":
        raise InvalidInput("--min-accuracy is for short answers, which are either right or wrong")
    return "served" if job.calibration and job.calibration.curve else "posterior"


def _check_accuracy(report: "MethodReport", least: float) -> None:
    """Fails the command if too few of all the rows were right. One that has no grade is not right."""
    right = round(report.accuracy.value * report.rows) if report.accuracy else 0
    rows = report.rows + report.ungraded + report.failed
    if right / rows < least:
        raise TextualBayesError(
            f"the job got {right:,} of {rows:,} rows right ({right / rows:.3f}), "
            f"which is below --min-accuracy {least:g}"
        )


@flags.reads_files
def recalibrate(
    job: flags.JobId,
    file: Annotated[
        Path | None, typer.Argument(help="New labelled rows. By default, those of the current calibration.")
    ] = None,
    feedback: Annotated[
        bool, typer.Option("--feedback", help="Use the predictions that have feedback.")
    ] = False,
    max_error: flags.MaxError = None,
    max_miss: flags.MaxMiss = None,
    delta: flags.Delta = None,
    alpha: flags.Alpha = None,
    promote: Annotated[
        bool | None, typer.Option(help="Have predictions use it. By default, unless it falls short.")
    ] = None,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
    *,
    layout: Layout,
) -> None:
    """Calibrate a job again without sampling again. Its old calibration is kept."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.runs import follow, report
    from textual_bayes.files.examples import read
    from textual_bayes.files.labels import rates_by_label

    body = given(
        alpha=alpha,
        promote=promote,
        feedback=feedback,
        max_error=max_error,
        max_miss=rates_by_label(max_miss or (), "--max-miss"),
        delta=delta,
        budget=given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd),
    )
    with connect(url) as connection:
        layout = layout.for_job(connection.client.job(job).config)
        rows = read(file, layout) if file else []
        with connection.working():
            report(connection, follow(connection, connection.client.recalibrate(job, rows, **body)), as_json)
