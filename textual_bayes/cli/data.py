"""`data check`: show how a file of examples is understood."""

import json
from pathlib import Path
from typing import Annotated

import typer

from textual_bayes.cli import flags
from textual_bayes.text import shorten

app = typer.Typer(help="Work with files of examples.", no_args_is_help=True)

ROWS_SHOWN = 10


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="Labelled examples: JSON Lines, JSON, CSV or TSV.")],
    input_column: flags.InputColumn = None,
    context_column: flags.ContextColumn = None,
    target_column: flags.TargetColumn = None,
    as_json: flags.Json = False,
) -> None:
    """Print the examples as `fit` would understand them."""
    from textual_bayes.files.columns import Columns
    from textual_bayes.files.examples import read_examples

    examples = read_examples(file, Columns(input_column, context_column, target_column))
    if as_json:
        print(json.dumps(examples, indent=2))
        return
    from textual_bayes.cli import display

    fields = [
        field for field in ("input", "context", "target") if any(field in example for example in examples)
    ]
    rows = (
        [shorten(str(example.get(field, "")), 120) for field in fields] for example in examples[:ROWS_SHOWN]
    )
    display.print_table(rows, fields)
    display.say(f"Examples: {len(examples):,}")
