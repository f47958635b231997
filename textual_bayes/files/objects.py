"""Records from JSON, and from Python's own rows."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from textual_bayes.errors import InvalidInput
from textual_bayes.files.layout import Layout, Record

# A number stays the text that was typed: `1.10` is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_WRAPPERS = ("examples", "data", "rows", "items", "records")


def json_records(text: str) -> Iterator[Record]:
    """JSON Lines, an array of objects, an object that holds such an array, or a table as pandas writes it."""
    for line, value in _json_values(text):
        value = _unwrapped(value) if isinstance(value, dict) else value
        items = enumerate(value, start=1) if isinstance(value, list) else [(0, value)]
        for index, item in items:
            yield _record(f"item {index}" if index else f"line {line}", item)


def python_records(rows: Any) -> Iterator[Record]:
    """Of a DataFrame from pandas or Polars, or of any iterable of mappings."""
    if hasattr(rows, "to_dicts"):
        rows = rows.to_dicts()
    elif hasattr(rows, "itertuples"):
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif isinstance(rows, Mapping | bytes) or hasattr(rows, "read") or not hasattr(rows, "__iter__"):
        raise InvalidInput(f"expected a path, a DataFrame or a list of dicts, not {type(rows).__name__}")
    for number, row in enumerate(rows, start=1):
        place, cells = _record(f"row {number}", {"input": row} if isinstance(row, str) else row)
        yield place, {name: _native(cell) for name, cell in cells.items()}


def _record(place: str, item: Any) -> Record:
    if not isinstance(item, Mapping):
        raise InvalidInput(f"{place}: expected an object with an input and a target")
    return place, {str(name): cell for name, cell in item.items()}


def _native(cell: Any) -> Any:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell  # NumPy's arrays and scalars.
    if isinstance(cell, tuple | set | frozenset):
        return list(cell)
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidInput(f"line {error.lineno}: not valid JSON ({error.msg})") from None
        except RecursionError:
            raise InvalidInput(f"line {line}: the JSON is nested too deeply") from None
        yield line, value


def _unwrapped(value: dict[str, Any]) -> Any:
    columns = list(value.values())
    if columns and all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[index] for name, column in value.items()} for index in columns[0]]
    if Layout().fits(list(value)):  # A row, whatever lists it has beside its input and target.
        return value
    tables = (rows for name in _WRAPPERS if isinstance(rows := value.get(name), list))
    return next((rows for rows in tables if all(isinstance(row, dict) for row in rows)), value)
