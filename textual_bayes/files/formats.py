"""From a file's text to its records. A cell stays the text that was typed: `007` is not 7."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Columns

Record = tuple[str, dict[str, Any]]
"""Where it is in the file, and its cells by column."""

SEPARATORS = ",\t;|"
TITLE_ROWS = 20
"""How far down the header may be."""

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def json_records(text: str) -> Iterator[Record]:
    """JSON Lines, an array of objects, or an object that holds such an array as `examples`."""
    for line, value in _json_values(text):
        if isinstance(value, dict) and isinstance(value.get("examples"), list):
            value = value["examples"]
        items = enumerate(value, start=1) if isinstance(value, list) else [(0, value)]
        for index, item in items:
            place = f"item {index}" if index else f"line {line}"
            if not isinstance(item, dict):
                raise InvalidInput(f"{place}: expected an object with an input and a target")
            yield place, item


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


def table_records(text: str, columns: Columns) -> Iterator[Record]:
    """CSV with any usual separator. Title rows above the header, and empty rows, are skipped."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator, header_line, header = _find_header(text, columns)
    columns.match(header)
    for line, cells in _rows(text, separator, strict=True):
        if line <= header_line or cells == header:
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InvalidInput(
                f"line {line} has {len(cells)} cells, and the header {len(header)}: "
                f"put quotes around a cell that holds {separator!r}"
            )
        yield f"line {line}", dict(zip(header, cells + [""] * len(header), strict=False))


def _find_header(text: str, columns: Columns) -> tuple[str, int, list[str]]:
    tops = [
        (separator, line, cells)
        for separator in SEPARATORS
        for line, cells in islice(_rows(text, separator, strict=False), TITLE_ROWS)
    ]
    fitting = [top for top in tops if columns.fits(top[2])]
    if columns.targets != "required":
        # One cell that says "question" proves little, so the rows above it must be narrower, as titles are.
        fitting = [
            top
            for top in fitting
            if all(len(row[2]) < len(top[2]) for row in tops if row[0] == top[0] and row[1] < top[1])
        ]
    # With none that fits, the likeliest one lets the error list the columns that the file does have.
    return min(fitting or tops or [(",", 1, [])], key=lambda top: (top[1], -len(top[2])))


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    if (
        separator == "\t"
        and len({line.count("\t") for line in text.split("\n") if line.strip()}) == 1
        and "\t" in text
    ):
        yield from _tabbed_lines(text)
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"line {line}: a quote is not closed, or not doubled ({error})") from None


def _tabbed_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each line is a whole row. Many programs write TSV without quoting, so a stray quote is just text."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            quoted = ((cell, _QUOTED.fullmatch(cell)) for cell in line.split("\t"))
            yield number, [match[1].replace('""', '"') if match else cell for cell, match in quoted]
