"""Readers of JSON, and of the DataFrames and lists of dicts that hold the same kind of rows."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from textual_bayes.errors import InvalidInput
from textual_bayes.files.chats import CHAT_COLUMNS
from textual_bayes.files.columns import Layout, NamedRow
from textual_bayes.files.decoding import File
from textual_bayes.task.answers.json_text import Numeral

# A number stays the text that was typed: `1.10` is not 1.1.
_DECODER = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral, parse_constant=lambda name: None)
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def read_document(path: Path) -> dict[str, Any]:
    """Returns the one JSON object that a file holds, such as a job file."""
    try:
        document = json.loads(File.open(path).data)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path.name}: not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise InvalidInput(f"{path.name}: must hold one JSON object")
    return document


def json_rows(text: str, layout: Layout) -> Iterator[NamedRow]:
    """Yields the rows of JSON Lines, or of one document that holds them all."""
    for line, value, is_alone in _json_values(text):
        rows = _rows_in(value, layout) if isinstance(value, dict) and is_alone else value
        if isinstance(rows, list):
            yield from (_named_row(f"item {index}", row) for index, row in enumerate(rows, start=1))
        else:
            yield _named_row(f"line {line}", value)


def is_json_lines(text: str) -> bool:
    """Says whether a text, or its top, has a row on each of several lines. A few of them may be damaged."""
    lines = [line for line in text.split("\n", 1000)[:1000] if line.strip()]
    rows = 0
    for line in lines:
        with suppress(InvalidInput):
            rows += bool(json_line("", line))
    return len(lines) > 1 and 2 * rows >= len(lines) and not _is_document(text)


def _is_document(text: str) -> bool:
    """Says whether a text starts an array, or a value that goes on past its first line."""
    first = text.lstrip().partition("\n")[0].rstrip()
    return first.startswith("[") or first.endswith(("[", "{", ":"))


def json_line(place: str, line: str) -> NamedRow:
    try:
        value = _DECODER.decode(line.strip(", \t\n\ufeff"))
    except (json.JSONDecodeError, RecursionError):
        raise InvalidInput("the line is not valid JSON") from None
    return _named_row(place, value)


def python_rows(rows: Any) -> Iterator[NamedRow]:
    """Yields the rows of a pandas or Polars DataFrame, or of any iterable of mappings."""
    if hasattr(rows, "to_dicts"):
        rows = rows.to_dicts()
    elif hasattr(rows, "itertuples"):
        rows = _pandas_rows(rows)
    elif isinstance(rows, Mapping | bytes) or hasattr(rows, "read") or not hasattr(rows, "__iter__"):
        raise InvalidInput(f"expected a path, a DataFrame or a list of dicts, not {type(rows).__name__}")
    for number, row in enumerate(rows, start=1):
        place, cells = _named_row(f"row {number}", native(row))
        yield place, {name: native(cell) for name, cell in cells.items()}


def _named_row(place: str, item: Any) -> NamedRow:
    if item is None or isinstance(item, str):
        return place, {"input": item}
    if not isinstance(item, Mapping):
        raise InvalidInput(f"{place}: expected an object with an input and a target")
    return place, {str(name): cell for name, cell in item.items()}


def _pandas_rows(frame: Any) -> Any:
    if frame.columns.has_duplicates:
        raise InvalidInput(
            f"two columns are called {frame.columns[frame.columns.duplicated()][0]!r}: rename one"
        )
    if any(frame.index.names) and set(frame.columns).isdisjoint(frame.index.names):
        frame = frame.reset_index()
    return frame.convert_dtypes().to_dict("records")  # pandas holds integers as floats if one is missing.


def native(cell: Any) -> Any:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell  # NumPy values become Python ones.
    if isinstance(cell, tuple | set | frozenset):
        return list(cell)
    is_missing = not isinstance(cell, str | list | Mapping) and str(cell) in ("nan", "<NA>", "NaT")
    return None if is_missing else cell


def cell_text(field: str, cell: Any) -> str:
    """Returns a cell as text, or raises an error if it holds more than one value."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, list | dict | bytes):
        kind = "a list" if isinstance(cell, list) else "an object" if isinstance(cell, dict) else "bytes"
        raise InvalidInput(f"the {field} must be text, not {kind}")
    return "" if cell is None else str(cell).strip()


def _json_values(text: str) -> Iterator[tuple[int, Any, bool]]:
    """Yields each JSON value's line number, the value, and whether it is the only one in the text."""
    line, start, end, last = 1, 0, 0, len(text.rstrip())
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start, is_first = line + text.count("\n", start, gap.end()), gap.end(), end == 0
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidInput(f"line {error.lineno}: not valid JSON ({error.msg})") from None
        except RecursionError:
            raise InvalidInput(f"line {line}: the JSON is nested too deeply") from None
        yield line, value, is_first and end == last


def _rows_in(document: dict[str, Any], layout: Layout) -> list[Any] | None:
    """Returns the rows that an object wraps or holds in a pandas form, or None if it is itself a row."""
    values, is_row = list(document.values()), layout.fits(list(document))
    if values and all(isinstance(each, dict) for each in values):
        return (
            [{name: cells.get(key) for name, cells in document.items()} for key in values[0]]
            if is_row
            else values
        )
    if all(isinstance(document.get(name), list) for name in ("columns", "data")):
        names = list(map(str, document["columns"]))
        return [
            dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in document["data"]
        ]
    lists = {
        name: each for name, each in document.items() if isinstance(each, list) and name not in CHAT_COLUMNS
    }
    tables = {name: rows for name, rows in lists.items() if rows and isinstance(rows[0], dict)}
    tables = {name: rows for name, rows in tables.items() if not is_row or layout.fits(list(rows[0]))}
    if len(tables) > 1:
        raise InvalidInput(f"{' and '.join(map(repr, tables))} could each hold the examples: keep one")
    if is_row and all(map(_is_column, values)) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return next(iter(tables.values()), None)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(each, dict) for each in value)
