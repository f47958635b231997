"""The `predictions` and `rows` commands, which list and export what there is to review."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from textual_bayes.cli import flags
from textual_bayes.common.text import percent, shorten
from textual_bayes.errors import InvalidInput

if TYPE_CHECKING:
    from pydantic import BaseModel

    from textual_bayes.schemas.review import LabelledRow, StoredPrediction, Target

M = TypeVar("M", bound="BaseModel")

ROWS_PRINTED = 20
_TYPES: dict[str, type] = {"row": int, "confidence": float, "suspicion": float} | dict.fromkeys(
    ("calibrated", "abstain", "correct", "audit", "suspect"), bool
)
"""The columns of an exported file that are not text."""

Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write them to a new .csv, .xlsx, .jsonl or .parquet.")
]
Limit = Annotated[
    int | None, typer.Option(min=1, help=f"List at most so many. A table has {ROWS_PRINTED} by default.")
]
Correct = Annotated[
    bool | None, typer.Option("--correct/--wrong", help="Only answers that are known to be right, or wrong.")
]


def predictions(
    job: flags.Job,
    abstain: Annotated[
        bool | None, typer.Option("--abstain/--no-abstain", help="Only abstentions, or only answers.")
    ] = None,
    feedback: Annotated[
        bool | None, typer.Option("--feedback/--no-feedback", help="Only those with feedback, or without.")
    ] = None,
    correct: Correct = None,
    audit: Annotated[
        bool | None, typer.Option("--audit/--no-audit", help="Only those drawn for the audit, or the others.")
    ] = None,
    limit: Limit = None,
    file: Output = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """List a job's stored predictions, newest first, or export them."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.schemas.review import StoredPrediction

    with connect(url) as connection:
        found = connection.client.predictions(
            job, abstain=abstain, feedback=feedback, correct=correct, audit=audit
        )
        _report(found, StoredPrediction, _prediction_cells, limit, file, as_json)


def rows(
    job: flags.Job,
    suspect: Annotated[
        bool | None,
        typer.Option("--suspect/--no-suspect", help="Only labels that look wrong, or the others."),
    ] = None,
    correct: Correct = None,
    limit: Limit = None,
    file: Output = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """List a job's own rows, with the labels that look wrong first, or export them."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.schemas.review import LabelledRow, by_suspicion

    with connect(url) as connection:
        found = by_suspicion(connection.client.rows(job, suspect=suspect, correct=correct))
    _report(found, LabelledRow, _row_cells, limit, file, as_json)


def _report(
    items: Iterable[M],
    kind: type[M],
    cells: Callable[[M], Mapping[str, str]],
    limit: int | None,
    file: Path | None,
    as_json: bool,
) -> None:
    from textual_bayes.cli import output

    if file and as_json:
        raise InvalidInput("give --output or --json, and not both")
    if file:
        count = _export(islice(items, limit), list(kind.model_fields), file)
        output.say(f"Wrote {count:,} {'row' if count == 1 else 'rows'} to {file}.")
    elif as_json:
        output.print_json(list(islice(items, limit)))
    else:
        most = limit or ROWS_PRINTED
        table = list(map(cells, islice(items, most + 1)))
        if not table:
            output.say("There are none.")
            return
        output.print_table((row.values() for row in table[:most]), list(table[0]))
        if len(table) > most:
            output.say("There are more: raise --limit, or write them all with --output.")


def _export(items: Iterable["BaseModel"], columns: Sequence[str], file: Path) -> int:
    """Writes the items as they arrive, and returns their number."""
    from textual_bayes.files.outputs import (
        CELL_CHARACTERS,
        SHEET_ROWS,
        WRITERS,
        Table,
        already_there,
        write_table,
    )

    if (suffix := file.suffix.lower()) not in WRITERS:
        raise InvalidInput(f"--output must end in one of {', '.join(WRITERS)}")
    if suffix == ".parquet" and not find_spec("pyarrow"):
        raise InvalidInput("writing Parquet needs `pip install pyarrow`")
    if file.exists():
        raise already_there(file)
    count = 0

    def as_row(item: "BaseModel") -> dict[str, Any]:
        nonlocal count
        count, row = count + 1, item.model_dump(mode="json")
        # A workbook would silently cut a long text short.
        if suffix == ".xlsx" and (
            count > SHEET_ROWS or max(len(str(c)) for c in row.values()) > CELL_CHARACTERS
        ):
            raise InvalidInput(
                f"xlsx holds {SHEET_ROWS:,} rows and {CELL_CHARACTERS:,} characters in a cell, "
                f"which row {count:,} exceeds: write CSV instead"
            )
        return row

    write_table(file, Table({name: {_TYPES.get(name, str)} for name in columns}, map(as_row, items), {}))
    return count


def _prediction_cells(item: "StoredPrediction") -> dict[str, str]:
    return {
        "id": item.id,
        "input": _line(item.input),
        "answer": _answer(item),
        "feedback": _line(item.target) + " (audit)" * item.audit,
    }


def _row_cells(item: "LabelledRow") -> dict[str, str]:
    return {
        "row": str(item.row),
        "input": _line(item.input),
        "label": _line(item.target),
        "answer": "not asked" if item.abstain is None else _answer(item),
        "looks like": f"{_line(item.suggestion)} ({percent(item.suspicion)})" if item.suspect else "",
    }


def _answer(item: "StoredPrediction | LabelledRow") -> str:
    notes = percent(item.confidence) + ", abstained" * bool(item.abstain)
    return "unreadable" if item.answer is None else f"{_line(item.answer)} ({notes})"


def _line(value: "Target | None") -> str:
    from textual_bayes.schemas.review import target_text

    return shorten(" ".join(target_text(value).split()), 80)
