"""From a file to examples in the shape that `POST /jobs` takes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Columns
from textual_bayes.files.decoding import read_text
from textual_bayes.files.formats import Record, json_records, table_records

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt")


def read_examples(path: Path, columns: Columns) -> list[dict[str, Any]]:
    try:
        examples = [_example(record, columns) for record in read_records(path, columns)]
    except InvalidInput as error:
        raise InvalidInput(f"{path.name}: {error}") from None
    if not examples:
        raise InvalidInput(f"{path.name}: holds no examples")
    return examples


def read_records(path: Path, columns: Columns) -> Iterator[Record]:
    text, suffix = read_text(path), path.suffix.lower()
    if not text.strip():
        return
    if suffix == ".txt" and columns.targets != "required":
        lines = enumerate(text.split("\n"), start=1)
        yield from ((f"line {number}", {"input": line}) for number, line in lines if line.strip())
    elif suffix in JSON_SUFFIXES or (suffix not in (".csv", ".tsv") and text.lstrip()[0] in "[{"):
        yield from json_records(text)
    else:
        yield from table_records(text, columns)


def _example(record: Record, columns: Columns) -> dict[str, Any]:
    place, cells = record
    try:
        matched = columns.match(list(cells))
        values = {field: _value(field, cells[name]) for field, name in matched.items()}
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}") from None
    for field in columns.required:
        if not values[field]:
            raise InvalidInput(f"{place}: the {field} ({matched[field]!r}) is empty")
    return {field: values[field] for field in ("input", "context", "target") if values.get(field)}


def _value(field: str, cell: Any) -> str | list[str]:
    if field == "target" and isinstance(cell, list):
        return [text for item in cell if (text := _text(field, item))]
    return _text(field, cell)


def _text(field: str, cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, list | dict):
        raise InvalidInput(
            f"the {field} must be text, not {'a list' if isinstance(cell, list) else 'an object'}"
        )
    return "" if cell is None else str(cell).strip()
