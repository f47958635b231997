"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Url = Annotated[
    str | None,
    typer.Option(help="A server. By default the one that is running on this machine, or else this process."),
]
Job = Annotated[str, typer.Argument(help="A job's id or name.")]
JobId = Annotated[str, typer.Argument(help="A job's id.")]
Context = Annotated[str | None, typer.Option(help="A passage to answer from.")]
Plot = Annotated[Path | None, typer.Option(help="Draw an evaluation into a new .svg, .png or .pdf file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

InputColumn = Annotated[str | None, typer.Option(help="The column of inputs.", rich_help_panel="File")]
ContextColumn = Annotated[str | None, typer.Option(help="The column of contexts.", rich_help_panel="File")]
TargetColumn = Annotated[str | None, typer.Option(help="The column of targets.", rich_help_panel="File")]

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
Alpha = Annotated[
    float | None,
    typer.Option(
        help="For long answers: the chance that a kept claim is wrong.", rich_help_panel="Confidence"
    ),
]
Delta = Annotated[
    float | None, typer.Option(help="The chance that this bound fails.", rich_help_panel="Confidence")
]


def given(**values: Any) -> dict[str, Any]:
    """The flags that the user set, so that defaults stay the server's to choose."""
    return {name: value for name, value in values.items() if value is not None and value != {}}
