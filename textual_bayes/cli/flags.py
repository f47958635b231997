"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from textual_bayes.common.text import printable
from textual_bayes.files.columns import OPTIONS, Layout

Url = Annotated[
    str | None,
    typer.Option(help="A server. By default the one that is running on this machine, or else this process."),
]
Job = Annotated[str, typer.Argument(help="A job's id or name.")]
JobId = Annotated[str, typer.Argument(help="A job's id.")]
Context = Annotated[str | None, typer.Option(help="A passage to answer from.")]
TimeoutSeconds = Annotated[float | None, typer.Option(help="Give up on an answer after so long.")]
Plot = Annotated[Path | None, typer.Option(help="Draw an evaluation into a new .svg, .png or .pdf file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

ExampleFile = Annotated[
    Path, typer.Argument(help="Labelled examples: CSV, TSV, xlsx, JSON (Lines) or Parquet.")
]

Choices = Annotated[
    list[str] | None,
    typer.Option(help="The possible answers: separate them with commas, or repeat the flag."),
]
AnswerType = Annotated[
    str | None,
    typer.Option(
        help="choice, set, object, number or text. The file gives any choices or schema that you do not."
    ),
]
Schema = Annotated[Path | None, typer.Option(help="A JSON Schema file, for answers that are objects.")]
Unanswerable = Annotated[
    str | None, typer.Option(help="The target of a question that its context does not answer.")
]

FallbackModel = Annotated[
    str | None,
    typer.Option(
        help="Gets the inputs that the first would abstain on: PROVIDER/MODEL.", rich_help_panel="Models"
    ),
]

MaxCalls = Annotated[int | None, typer.Option(help="Cap on hosted calls.", rich_help_panel="Budget")]
MaxTokens = Annotated[int | None, typer.Option(help="Cap on hosted tokens.", rich_help_panel="Budget")]
MaxUsd = Annotated[float | None, typer.Option(help="Cap on cost, in US dollars.", rich_help_panel="Budget")]
Estimate = Annotated[
    bool, typer.Option("--estimate", help="Only estimate the hosted calls.", rich_help_panel="Budget")
]

MaxError = Annotated[
    float | None,
    typer.Option(
        help="Abstain so that at most this share of answers is wrong.", rich_help_panel="Confidence"
    ),
]
MaxMiss = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LABEL=SHARE",
        help="Abstain so that at most this share of a label's inputs gets another answer, as in fraud=0.05. "
        "Repeat it for more labels.",
        rich_help_panel="Confidence",
    ),
]
Alpha = Annotated[
    float | None,
    typer.Option(
        help="For long answers: the chance that a kept claim is wrong.", rich_help_panel="Confidence"
    ),
]
Delta = Annotated[
    float | None, typer.Option(help="The chance that this bound fails.", rich_help_panel="Confidence")
]


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `layout` argument with the flags that say how to read a file."""

    options: dict[str, tuple[Any, Any, str]] = {
        name: (str | None, None, help) for name, help in OPTIONS.items()
    }
    options["skip_bad_rows"] = bool, False, "Leave out the rows that are incomplete or look like mistakes."

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        said = {name: arguments.pop(name) for name in options}
        command(**arguments, layout=Layout(**said, notify=_notice))

    own = inspect.signature(command).parameters.values()
    parameters = [each for each in own if each.name != "layout"] + [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=Annotated[
                kind, typer.Option(f"--{name.replace('_', '-')}", help=help, rich_help_panel="File")
            ],
        )
        for name, (kind, default, help) in options.items()
    ]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _notice(text: str) -> None:
    typer.echo(f"notice: {printable(text)}", err=True)


def given(**values: Any) -> dict[str, Any]:
    """Returns only the flags that the user set, so that the server chooses the defaults."""
    return {name: value for name, value in values.items() if value is not None and value != {}}
