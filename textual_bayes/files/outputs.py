"""Writing labelled rows as CSV, TSV, xlsx, JSON Lines or Parquet. In a spreadsheet, text stays text."""

import csv
import filecmp
import io
import json
import math
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from textual_bayes.common.text import storable
from textual_bayes.errors import InvalidInput
from textual_bayes.files.cells import to_json, to_text, value_of
from textual_bayes.files.columns import Renamed, Shown, Unreadable, plain
from textual_bayes.files.sheets import Sheet, Size
from textual_bayes.files.writing import SHEET_ENCODING, as_text
from textual_bayes.task.answers.json_text import Numeral

ADDED: dict[str, type] = {"answer": str, "confidence": float, "abstain": bool, "error": str}
"""The columns that follow the file's own, with their types."""
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 2**20 - 1, 2**14, 32_767
GROUP_ROWS = 10_000

_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)*(?:[eE][+-]?[0-9]+)?%?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@dataclass(frozen=True)
class Table:
    """A table is what is written: the types in each column, by its name, and the rows' cells."""

    columns: Mapping[str, set[type]]
    rows: Iterable[Mapping[str, Any]]
    arrow_types: Mapping[str, Any]

    @property
    def headings(self) -> list[str]:
        """Returns the header, in which a column may be unnamed or share its name, as in the user's file."""
        return list(map(_heading, self.columns))


def labelled_table(sheet: Sheet, labels: Iterable[Any]) -> Table:
    """Returns the sheet with its labels, which come in the order of their `row`. Other rows get an error."""
    moved = _new_names(sheet)

    def rows() -> Iterator[dict[str, Any]]:
        waiting = iter(labels)
        label = next(waiting, None)
        for number, row in enumerate(sheet, start=1):
            cells = {moved.get(name, name): cell for name, cell in row.cells.items()}
            if label is None or label.row != number:
                yield cells | dict.fromkeys(ADDED) | {"abstain": True, "error": "not labelled yet"}
            else:
                yield cells | {name: getattr(label, name) for name in ADDED}
                label = next(waiting, None)

    own = {moved.get(name, name): kinds for name, kinds in sheet.columns.items()}
    types = {moved.get(each.name, each.name): each.type for each in sheet.schema or ()}
    return Table(own | {name: {kind} for name, kind in ADDED.items()}, rows(), types)


def renamed_columns(sheet: Sheet) -> dict[str, str]:
    """Returns a new name for each of the file's columns that is called like one of those added."""
    return {
        f"{name.original} ({name})" if isinstance(name, Renamed) else name: new
        for name, new in _new_names(sheet).items()
    }


def _new_names(sheet: Sheet) -> dict[str, str]:
    taken, moved = set(map(plain, sheet.columns)), {}
    for name in (name for name in sheet.columns if plain(_heading(name)) in ADDED):
        moved[name] = _heading(name).strip()
        while plain(moved[name]) in taken:
            moved[name] = f"original_{moved[name]}"
        taken.add(plain(moved[name]))
    return moved


def _heading(name: str) -> str:
    return name.original if isinstance(name, Renamed) else name


def check_format(suffix: str, size: Size) -> None:
    """Raises unless a sheet of this size can be written in the format of this suffix."""
    if suffix not in WRITERS:
        raise InvalidInput(f"the output's name must end in one of {', '.join(WRITERS)}")
    if suffix == ".parquet" and not find_spec("pyarrow"):
        raise InvalidInput("writing Parquet needs `pip install pyarrow`. Or write CSV, xlsx or JSON Lines")
    limits = (
        (size.rows, SHEET_ROWS, "rows"),
        (size.columns + len(ADDED), SHEET_COLUMNS, "columns"),
        (size.longest_cell, CELL_CHARACTERS, "characters in a cell"),
    )
    for amount, limit, what in limits if suffix == ".xlsx" else ():
        if amount > limit:
            raise _too_much(amount, limit, what)


def _too_much(amount: int, limit: int, what: str) -> InvalidInput:
    return InvalidInput(f"xlsx holds {limit:,} {what}, and this file has {amount:,}: write CSV instead")


def check_folder(path: Path) -> None:
    with _drafting(path):
        pass


def write_table(path: Path, table: Table) -> None:
    """Writes the file whole or not at all. Another file of that name is kept."""
    with _drafting(path) as draft:
        with draft.open("xb") as file:
            WRITERS[path.suffix.lower()](file, table)
        if not path.exists():
            draft.replace(path)
        elif not _are_alike(draft, path):
            raise already_there(path)


def already_there(path: Path) -> InvalidInput:
    return InvalidInput(f"{path} exists already, and is never overwritten: name another file, or remove it")


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix=".labelling-", dir=path.parent) as folder:
            yield Path(folder, path.name)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error


def _are_alike(first: Path, second: Path) -> bool:
    if first.suffix.lower() != ".xlsx" or not zipfile.is_zipfile(second):
        return filecmp.cmp(first, second, shallow=False)
    sums = []
    for path in (first, second):  # A workbook also holds the time at which it was written.
        with zipfile.ZipFile(path) as archive:
            sums.append({each.filename: each.CRC for each in archive.infolist() if "xl/" in each.filename})
    return sums[0] == sums[1]


def _write_delimited(file: BinaryIO, table: Table, separator: str = ",") -> None:
    text = io.TextIOWrapper(file, SHEET_ENCODING, errors="replace", newline="")
    # Text is always quoted: where a spreadsheet splits on semicolons, a formula could start after one.
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    rows = ([row.get(name) for name in table.columns] for row in table.rows)
    writer.writerow(map(_csv_cell, table.headings))
    writer.writerows(map(_csv_cell, cells) for cells in rows)
    text.detach()


def _csv_cell(cell: Any) -> Any:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = to_text(cell)
    # -5 is no formula, and must not be changed.
    return text if _NUMBER.fullmatch(text.strip(" ")) else as_text(text)


def _write_lines(file: BinaryIO, table: Table) -> None:
    for row in table.rows:
        file.write(f"{to_json(row)}\n".encode(errors="backslashreplace"))


def _write_workbook(file: BinaryIO, table: Table) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Labels")
    sheet.freeze_panes = "A2"

    def cell_of(value: Any) -> Any:
        if isinstance(value, Shown) and _is_plain(value.value):
            cell = WriteOnlyCell(sheet, value.value)
            cell.number_format = value.number_format
            return cell
        if isinstance(value, Numeral) and len(value) <= 15 and _is_plain(number := json.loads(value)):
            return number
        if _is_plain(value) or value == "":
            return None if value == "" else value
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", storable(to_text(value)))
        if len(text) > CELL_CHARACTERS:  # openpyxl would cut it short, and say nothing.
            raise _too_much(len(text), CELL_CHARACTERS, "characters in a cell")
        cell = WriteOnlyCell(sheet, text)
        # Left to itself, openpyxl would take the text `=1+1` for a formula, and `#N/A` for an error.
        cell.data_type = "e" if isinstance(value, Unreadable) and not value.is_formula else "s"
        return cell

    try:
        sheet.append(list(map(cell_of, table.headings)))
        for row in table.rows:
            sheet.append([cell_of(row.get(name)) for name in table.columns])
    finally:
        book.save(file)  # Only this removes openpyxl's own temporary file.


def _is_plain(value: Any) -> bool:
    """Says whether a spreadsheet holds this value as it is. It keeps 15 digits, and no time zone."""
    if isinstance(value, int):
        return abs(value) < 10**15
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite() and abs(value) < 10**15 and Decimal(f"{value:.15g}") == value
    if isinstance(value, date | time):
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    return value is None or isinstance(value, timedelta)


def _write_parquet(file: BinaryIO, table: Table) -> None:
    import pyarrow
    import pyarrow.parquet

    kinds = {
        name: _arrow_kind(types) for name, types in table.columns.items() if name not in table.arrow_types
    }
    types = {**table.arrow_types, **{name: pyarrow.type_for_alias(kind) for name, kind in kinds.items()}}
    schema, rows = pyarrow.schema([(str(name), types[name]) for name in table.columns]), iter(table.rows)
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, GROUP_ROWS)):
            cells = {name: [row.get(name) for row in group] for name in table.columns}
            for name, kind in kinds.items():
                convert = _CONVERTERS.get(kind, value_of)
                cells[name] = [None if cell is None else convert(cell) for cell in cells[name]]
            writer.write_table(pyarrow.table(list(cells.values()), schema=schema))


def _arrow_kind(types: set[type]) -> str:
    """Returns the Arrow type of a column that came with none. Unless all its cells agree, it is text."""
    return _ARROW_KINDS.get(frozenset(types - {type(None)}), "string")


_ARROW_KINDS: dict[frozenset[type], str] = {
    frozenset({bool}): "bool",
    frozenset({int}): "int64",
    frozenset({float}): "double",
    frozenset({int, float}): "double",
    frozenset({date}): "date32",
    frozenset({datetime}): "timestamp[us]",
    frozenset({date, datetime}): "timestamp[us]",
    frozenset({bytes}): "binary",
}
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda cell: storable(to_text(cell)),
    "double": lambda cell: float(value_of(cell)),
    "int64": lambda cell: int(value_of(cell)),
    "timestamp[us]": lambda cell: datetime.fromisoformat(str(cell)),
}

WRITERS: dict[str, Callable[[BinaryIO, Table], None]] = {
    ".csv": _write_delimited,
    ".tsv": lambda file, table: _write_delimited(file, table, "\t"),
    ".xlsx": _write_workbook,
    ".jsonl": _write_lines,
    ".ndjson": _write_lines,
    ".parquet": _write_parquet,
}
