"""`fit`: run a job on a file of examples."""

from pathlib import Path
from typing import Annotated, Any

import typer

from textual_bayes.cli import flags
from textual_bayes.cli.flags import given
from textual_bayes.errors import InvalidInput


def _model(help: str) -> Any:
    return typer.Option(help=f"{help}: local, or PROVIDER/MODEL.", rich_help_panel="Models")


def _sampler(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Sampler")


def fit(
    file: Annotated[Path, typer.Argument(help="Labelled examples: JSON Lines, JSON, CSV or TSV.")],
    constraints: Annotated[str, typer.Option(help="What a good prompt for this task says.")],
    name: Annotated[str | None, typer.Option(help="A name that the job takes when it succeeds.")] = None,
    initial_prompt: Annotated[str | None, typer.Option(help="A prompt to start from.")] = None,
    choices: Annotated[
        list[str] | None,
        typer.Option(help="The possible answers: separate them with commas, or repeat the flag."),
    ] = None,
    answer_model: Annotated[str | None, _model("Answers the inputs")] = None,
    critic_model: Annotated[str | None, _model("Gives feedback on prompts")] = None,
    chains: Annotated[int | None, _sampler("Chains to run.")] = None,
    warmup: Annotated[int | None, _sampler("Steps of each chain that are discarded.")] = None,
    steps: Annotated[int | None, _sampler("Steps of each chain after warm-up.")] = None,
    thin: Annotated[int | None, _sampler("Keep every n-th step as a sample.")] = None,
    beta: Annotated[float | None, _sampler("The likelihood's weight; 1 is Bayes' rule.")] = None,
    likelihood: Annotated[str | None, _sampler("direct, reasoned or graded.")] = None,
    moves: Annotated[str | None, _sampler("Weights, such as regrow=4,guided=1.")] = None,
    seed: Annotated[int | None, _sampler("The seed of every random draw.")] = None,
    max_calls: flags.MaxCalls = None,
    max_tokens: flags.MaxTokens = None,
    max_usd: flags.MaxUsd = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only estimate the hosted calls.", rich_help_panel="Budget")
    ] = False,
    input_column: flags.InputColumn = None,
    context_column: flags.ContextColumn = None,
    target_column: flags.TargetColumn = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Sample prompts for a task, from a file of examples."""
    from textual_bayes.files.columns import Columns
    from textual_bayes.files.examples import read_examples

    schedule = given(chains=chains, warmup=warmup, steps=steps, thin=thin)
    body = given(
        constraints=constraints,
        examples=read_examples(file, Columns(input_column, context_column, target_column)),
        name=name,
        initial_prompt=initial_prompt,
        choices=choices[0].split(",") if choices and len(choices) == 1 else choices,
        models=given(answer=answer_model, critic=critic_model),
        sampler=schedule | given(beta=beta, likelihood=likelihood, moves=_weights(moves), seed=seed),
        budget=given(max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd),
    )
    _run(body, url, estimate, as_json)


def _run(body: dict[str, Any], url: str | None, only_estimate: bool, as_json: bool) -> None:
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect
    from textual_bayes.cli.following import follow, report

    with connect(url) as connection:
        # This also checks the job, so that a mistake need not wait for a model to download.
        estimate = connection.client.estimate(**body)
        if only_estimate:
            (display.print_json if as_json else display.print_estimate)(estimate)
            return
        if estimate.calls:
            display.print_estimate(estimate, display.err)
        with connection.working():
            report(connection, follow(connection, connection.client.fit(**body).id), as_json)


def _weights(moves: str | None) -> dict[str, float] | None:
    if moves is None:
        return None
    pairs = (part.partition("=") for part in moves.split(","))
    try:
        return {name.strip(): float(weight or 1) for name, _, weight in pairs}
    except ValueError:
        raise InvalidInput("--moves must look like regrow=4,guided=1") from None
