"""The `fit` command, which runs a job on a file of examples."""

from pathlib import Path
from typing import Annotated, Any

import typer

from textual_bayes.cli import flags
from textual_bayes.cli.flags import given
from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Layout, split_choices


def _model(help: str) -> Any:
    return typer.Option(help=f"{help}: local, or PROVIDER/MODEL.", rich_help_panel="Models")


def _sampler(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Sampler")


@flags.reads_files
def fit(
    file: Annotated[
        Path | None, typer.Argument(help="Labelled examples: CSV, TSV, xlsx, JSON (Lines) or Parquet.")
    ] = None,
    prompt_file: Annotated[
        Path | None, typer.Option(help="A text file with your own prompt, which every call keeps whole.")
    ] = None,
    constraints: Annotated[
        str | None, typer.Option(help="What a good prompt says. With your own, sampled text follows it.")
    ] = None,
    job_file: Annotated[
        Path | None, typer.Option(help="JSON with any fields of POST /jobs. Flags override it.")
    ] = None,
    objective: Annotated[
        str | None, typer.Option(help="labels; prior, which needs no FILE; or claims, for long answers.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name that the job takes when it succeeds.")] = None,
    promote: Annotated[
        bool | None, typer.Option(help="Take the name. By default, unless the job falls short.")
    ] = None,
    initial_prompt: Annotated[
        str | None, typer.Option(help="A prompt for the chains to start from, and to leave.")
    ] = None,
    choices: flags.Choices = None,
    answer_type: flags.AnswerType = None,
    schema: flags.Schema = None,
    ordered: Annotated[
        bool, typer.Option("--ordered", help="The choices are a scale, in this order.")
    ] = False,
    tolerance: Annotated[
        int | None, typer.Option(help="Steps on the scale that a right answer may be off.")
    ] = None,
    unanswerable: flags.Unanswerable = None,
    demonstrations: Annotated[
        int | None, typer.Option(help="Labelled rows that a prompt shows. By default the rows decide.")
    ] = None,
    answer_model: Annotated[str | None, _model("Answers the inputs")] = None,
    fallback_model: flags.FallbackModel = None,
    critic_model: Annotated[str | None, _model("Gives feedback on prompts")] = None,
    prior_model: Annotated[str | None, _model("Writes prompts from the constraints")] = None,
    judge_model: Annotated[str | None, _model("Compares free text by meaning")] = None,
    structured_output: Annotated[
        bool | None,
        typer.Option(help="Send a hosted model a schema for its reply.", rich_help_panel="Models"),
    ] = None,
    decider: Annotated[
        str | None,
        typer.Option(help="learned, or agreement for a plain vote.", rich_help_panel="Confidence"),
    ] = None,
    max_error: flags.MaxError = None,
    max_miss: flags.MaxMiss = None,
    delta: flags.Delta = None,
    alpha: flags.Alpha = None,
    calibration_fraction: Annotated[
        float | None, typer.Option(help="The share of FILE that no chain sees.", rich_help_panel="Confidence")
    ] = None,
    chains: Annotated[int | None, _sampler("Chains to run.")] = None,
    warmup: Annotated[int | None, _sampler("Steps of each chain that are discarded.")] = None,
    steps: Annotated[int | None, _sampler("Steps of each chain after warm-up.")] = None,
    max_steps: Annotated[
        int | None, _sampler("Go on until the chains converge, up to this many steps.")
    ] = None,
    thin: Annotated[int | None, _sampler("Keep every n-th step as a sample.")] = None,
    beta: Annotated[float | None, _sampler("The likelihood's weight; 1 is Bayes' rule.")] = None,
    likelihood: Annotated[str | None, _sampler("direct, verbatim, reasoned or graded.")] = None,
    moves: Annotated[str | None, _sampler("Weights, such as regrow=4,guided=1.")] = None,
    seed: Annotated[int | None, _sampler("The seed of every random draw.")] = None,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    estimate: flags.Estimate = False,
    url: flags.Url = None,
    as_json: flags.Json = False,
    prompt_encoding: Annotated[
        str | None, typer.Option(help="The same as --encoding, for --prompt-file.", rich_help_panel="File")
    ] = None,
    *,
    layout: Layout,
) -> None:
    """Fit a job to a file of examples, from your own prompt or from what a good one says."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.runs import estimate_and_run
    from textual_bayes.files.examples import read_for_job
    from textual_bayes.files.json_rows import read_document
    from textual_bayes.files.labels import likely_choices, rates_by_label
    from textual_bayes.files.prompts import read_prompt

    # The two files seldom come from one program, so they share no encoding.
    as_prompt = Layout(encoding=prompt_encoding, option=lambda name: f"--prompt-{name}", notify=layout.notify)
    misses = rates_by_label(max_miss or (), "--max-miss")
    schedule = given(chains=chains, warmup=warmup, steps=steps, max_steps=max_steps, thin=thin)
    flagged = given(
        prompt=prompt_file and read_prompt(prompt_file, as_prompt),
        constraints=constraints,
        objective=objective,
        name=name,
        promote=promote,
        initial_prompt=initial_prompt,
        choices=split_choices(choices),
        answer_type=answer_type,
        ordered=ordered or None,
        tolerance=tolerance,
        structured_output=structured_output,
        unanswerable=unanswerable,
        decider=decider,
        demonstrations=demonstrations,
        models=given(
            answer=answer_model,
            fallback=fallback_model,
            critic=critic_model,
            prior=prior_model,
            judge=judge_model,
        ),
        sampler=schedule | given(beta=beta, likelihood=likelihood, moves=_weights(moves), seed=seed),
        calibration=given(
            fraction=calibration_fraction, max_error=max_error, max_miss=misses, delta=delta, alpha=alpha
        ),
        budget=given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd),
    )
    body = _override(read_document(job_file) if job_file else {}, flagged)
    if schema:  # It replaces the job file's, and is not merged with it as a section is.
        body["schema"] = read_document(schema)
    if body.keys().isdisjoint({"prompt", "constraints", "pipeline"}):
        raise InvalidInput(
            "say what a good prompt is, with --constraints TEXT or in --job-file, "
            "or give your own with --prompt-file FILE"
        )
    if file:
        reading, found = read_for_job(file, layout, body)
        body |= found | {"examples": reading.examples}
        if body.keys().isdisjoint({"choices", "answer_type", "schema"}) and (
            labels := likely_choices(reading.examples, str(body.get("unanswerable") or ""))
        ):
            named = shorten(", ".join(map(repr, labels)), 300)
            layout.notify(f"if {named} are the only answers, say so with --choices, or --answer-type choice.")
    with connect(url) as connection:
        estimate_and_run(
            connection, connection.client.estimate, connection.client.fit, body, estimate, as_json
        )


def _override(body: dict[str, Any], flagged: dict[str, Any]) -> dict[str, Any]:
    """Returns the job file's body with the flags applied. A section keeps the fields that no flag sets."""
    return body | {
        name: body[name] | value if isinstance(value, dict) and isinstance(body.get(name), dict) else value
        for name, value in flagged.items()
    }


def _weights(moves: str | None) -> dict[str, float] | None:
    if moves is None:
        return None
    pairs = (part.partition("=") for part in moves.split(","))
    try:
        return {name.strip(): float(weight or 1) for name, _, weight in pairs}
    except ValueError:
        raise InvalidInput("--moves must look like regrow=4,guided=1") from None
