"""Rows to be labelled. They keep all their own cells, and are read as a stream, as often as is needed.

The other readers refuse a file for one bad row. Here such a row keeps its place, and carries its fault.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from textual_bayes.common.text import UNSTORABLE, shorten, storable
from textual_bayes.errors import InvalidInput
from textual_bayes.files.chats import flatten_chats
from textual_bayes.files.columns import FAULT, Layout, NamedRow
from textual_bayes.files.decoding import File
from textual_bayes.files.examples import Source, question_of
from textual_bayes.files.exports import flatten_annotations, join_instructions, with_paths
from textual_bayes.files.json_rows import python_rows
from textual_bayes.files.streams import Stream, parquet_schema, stream_rows
from textual_bayes.task.answers.json_text import Numeral

LONGEST_TEXT = 1_000_000
BATCH_ROWS = 10_000
"""The rows that are read together. Whether all share an instruction is settled for each such batch."""


class SheetRow(NamedTuple):
    cells: dict[str, Any]
    asked: dict[str, str]
    """The row's `input` and any `context`, or else the `error` that keeps it from being asked."""


class Size(NamedTuple):
    rows: int
    columns: int
    longest_cell: int = 0


@dataclass
class Sheet:
    """A sheet has been read through once, so its faults are known before any row is paid for."""

    _read: Callable[[Layout], Iterator[NamedRow]]
    _layout: Layout
    schema: Any = None
    """The Arrow schema of a Parquet file."""
    columns: dict[str, set[type]] = field(default_factory=dict)
    """The types that each column holds, in the order of the columns."""
    count: int = 0
    row_bytes: float = 0.0
    longest_cell: int = 0
    digest: str = ""
    """A hash of what the rows ask, which the other columns and the file's format do not change."""
    faults: int = 0
    first_fault: str | None = None

    @property
    def size(self) -> Size:
        return Size(self.count, len(self.columns), self.longest_cell)

    def __iter__(self) -> Iterator[SheetRow]:
        """Yields the rows again, and raises after the last if they are no longer the same."""
        digest, count = sha256(), 0
        for _, row in self._rows(replace(self._layout, notify=lambda notice: None)):
            if (count := count + 1) > self.count:
                break
            digest.update(_as_bytes(row))
            yield row
        if count != self.count or digest.hexdigest() != self.digest:
            raise InvalidInput("the file has changed since its labelling began: put it back, or start again")

    def _survey(self) -> None:
        digest, size = sha256(), 0
        for place, row in self._rows(replace(self._layout, notify=cache(self._layout.notify))):
            self.count += 1
            digest.update(asked := _as_bytes(row))
            size += len(asked)
            for name, cell in row.cells.items():
                self.columns.setdefault(name, set()).add(_type_of(cell))
                if isinstance(cell, str) and len(cell) > self.longest_cell:
                    self.longest_cell = len(cell)
            if "error" in row.asked:
                self.faults += 1
                self.first_fault = self.first_fault or f"{place}: {row.asked['error']}"
        if self.faults == self.count:
            raise InvalidInput(self.first_fault or "holds no rows")
        self.digest, self.row_bytes = digest.hexdigest(), size / self.count

    def _rows(self, layout: Layout) -> Iterator[tuple[str, SheetRow]]:
        @lru_cache(256)  # Rows nearly always have the same columns.
        def match(names: tuple[str, ...]) -> dict[str, list[str]]:
            for notice in layout.passed_over(list(names)):
                layout.notify(notice)
            return layout.match(list(names))

        rows = self._read(layout)
        while batch := list(islice(rows, BATCH_ROWS)):
            for (place, cells), flat in zip(batch, _flattened(batch, layout), strict=True):
                try:
                    asked = _asked(flat, match)
                except InvalidInput as error:
                    asked = {"error": storable(shorten(str(error).removeprefix(f"{place}: "), 500))}
                cells.pop(FAULT, None)
                yield place, SheetRow(cells, asked)


def open_sheet(source: Source | File | Iterable[str], layout: Layout) -> Sheet:
    """Returns the rows of a file, a DataFrame or a list, once it has read through them."""
    layout = replace(layout, targets="ignored")
    if not isinstance(source, str | os.PathLike | File):
        rows = list(python_rows(source))
        sheet = Sheet(lambda _: iter(rows), layout)
        sheet._survey()
        return sheet
    stream, notify = (
        Stream.of(source if isinstance(source, File) else Path(source).expanduser()),
        layout.notify,
    )
    layout = replace(layout, notify=lambda notice: notify(f"{stream.name}: {notice}"))
    try:
        sheet = Sheet(lambda layout: stream_rows(stream, layout), layout, parquet_schema(stream))
        sheet._survey()
    except InvalidInput as error:
        raise InvalidInput(f"{stream.name}: {error}") from None
    if sheet.faults:
        layout.notify(
            f"{sheet.faults:,} of {sheet.count:,} rows cannot be asked, and get an error in their place. "
            f"The first is {sheet.first_fault}."
        )
    return sheet


def _flattened(batch: Sequence[NamedRow], layout: Layout) -> Sequence[dict[str, Any]]:
    """Returns each row's cells as `fit` would see them, with paths followed and chats taken apart."""
    try:
        tasks = list(flatten_annotations(with_paths(batch, layout), layout))
        return [cells for _, cells in join_instructions(flatten_chats(tasks, layout), layout)]
    except InvalidInput as error:
        if len(batch) == 1:
            return [{FAULT: str(error)}]
    # The others must be read as they would be without the bad rows.
    quiet = replace(layout, notify=lambda notice: None)
    alone = [_flattened([row], quiet)[0] for row in batch]
    good = iter(_flattened([row for row, own in zip(batch, alone, strict=True) if FAULT not in own], layout))
    return [own if FAULT in own else next(good) for own in alone]


def _asked(cells: dict[str, Any], match: Callable[[tuple[str, ...]], dict[str, list[str]]]) -> dict[str, str]:
    if FAULT in cells:
        raise InvalidInput(cells[FAULT])
    question = question_of(cells, match(tuple(cells)))
    for name, text in question.items():
        if len(text) > LONGEST_TEXT:
            raise InvalidInput(f"the {name} is longer than the limit of {LONGEST_TEXT:,} characters")
        if found := UNSTORABLE.search(text):
            raise InvalidInput(f"the {name} holds U+{ord(found[0]):04X}, which is not text")
    return question


def _type_of(cell: Any) -> type:
    """Returns a cell's type. A number from JSON is held as its text, and a very long one stays so."""
    if isinstance(cell, Numeral):
        return float if not cell.lstrip("-").isdecimal() else int if len(cell) < 19 else str
    return str if type(cell) is int and cell.bit_length() > 63 else type(cell)


def _as_bytes(row: SheetRow) -> bytes:
    return f"{row.asked.get('input', '')}\0{row.asked.get('context', '')}\0".encode()
