"""The `refit` command, which makes a new job from an old one, its feedback and any new rows or models."""

from pathlib import Path
from typing import Annotated, Any

import typer

from textual_bayes.cli import flags
from textual_bayes.cli.flags import given
from textual_bayes.files.columns import Layout


def _model(role: str, is_optional: bool = False) -> Any:
    names = "PROVIDER/MODEL, or none to remove it" if is_optional else "local, or PROVIDER/MODEL"
    return typer.Option(help=f"Replace the {role}: {names}.", rich_help_panel="Models")


@flags.reads_files
def refit(
    job: flags.Job,
    file: Annotated[
        Path | None, typer.Argument(help="More labelled rows, or the job's own with new labels.")
    ] = None,
    feedback: Annotated[
        bool, typer.Option("--feedback", help="Add the predictions that have feedback.")
    ] = False,
    teach_only: Annotated[
        bool,
        typer.Option("--teach-only", help="The file's rows were picked, so they must not certify a bound."),
    ] = False,
    answer_model: Annotated[str | None, _model("answering model")] = None,
    fallback_model: Annotated[str | None, _model("fallback", is_optional=True)] = None,
    critic_model: Annotated[str | None, _model("critic")] = None,
    prior_model: Annotated[str | None, _model("model that writes prompts")] = None,
    judge_model: Annotated[str | None, _model("judge", is_optional=True)] = None,
    name: Annotated[str | None, typer.Option(help="The new job's name. By default, the old one's.")] = None,
    promote: Annotated[
        bool | None, typer.Option(help="Take the name. By default, unless it does worse or falls short.")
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
    """Fit a job again with its feedback, more rows or other models, and compare it with the live one."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.runs import estimate_and_run
    from textual_bayes.files.examples import read
    from textual_bayes.schemas.jobs import NO_MODEL

    optional = given(fallback=fallback_model, judge=judge_model)
    body = given(
        feedback=feedback,
        teach_only=teach_only,
        models=given(answer=answer_model, critic=critic_model, prior=prior_model)
        | {role: None if model == NO_MODEL else model for role, model in optional.items()},
        name=name,
        promote=promote,
        budget=given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd),
    )
    with connect(url) as connection:
        client = connection.client
        # A name is looked up once, so that the estimate and the refit are of the same job.
        parent = client.job(job)
        body |= {"job": parent.id, "examples": read(file, layout.for_job(parent.config)) if file else []}
        estimate_and_run(connection, client.estimate_refit, client.refit, body, estimate, as_json)
