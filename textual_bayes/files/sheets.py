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
from textual_bayes.files.cells import to_text, type_of
from textual_bayes.files.columns import FAULT, Layout, NamedRow, Seen
from textual_bayes.files.decoding import File
from textual_bayes.files.examples import Source, flatten, question_of
from textual_bayes.files.json_rows import python_rows
from textual_bayes.files.streams import Stream, parquet_schema, stream_rows

LONGEST_TEXT = 1_000_000
BATCH_ROWS = 10_000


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
    _seen: Seen = field(default_factory=Seen)
    _is_settled: bool = True
    """Whether every batch of the last reading was read by the same rules."""

    @property
    def size(self) -> Size:
        return Size(self.count, len(self.columns), self.longest_cell)

    def __iter__(self) -> Iterator[SheetRow]:
        """Yields the rows again, and raises after the last if they are no longer the same."""
        digest, count = sha256(), 0
        quiet = replace(self._layout, notify=lambda notice: None)
        for _, row in self._rows(self._read(quiet), quiet):
            if (count := count + 1) > self.count:
                break
            digest.update(_as_bytes(row))
            yield row
        if count != self.count or digest.hexdigest() != self.digest:
            raise InvalidInput("the file has changed since its labelling began: put it back, or start again")

    def _survey(self) -> None:
        """Reads the rows, and again if a late one changes how all are read, as a new instruction does."""
        layout = replace(self._layout, notify=cache(self._layout.notify))
        while True:
            notices: list[str] = []
            self._measure(self._rows(self._read(layout), replace(layout, notify=cache(notices.append))))
            if self._is_settled:
                break
        for notice in notices:
            layout.notify(notice)
        if self.faults == self.count:
            raise InvalidInput(self.first_fault or "holds no rows")

    def _measure(self, rows: Iterable[tuple[str, SheetRow]]) -> None:
        digest, size = sha256(), 0
        self.count, self.faults, self.first_fault = 0, 0, None
        for place, row in rows:
            self.count += 1
            digest.update(asked := _as_bytes(row))
            size += len(asked)
            for name, cell in row.cells.items():
                kind = str if type(cell) is str else type_of(cell)  # Most cells are plain text.
                self.columns.setdefault(name, set()).add(kind)
                if kind in (str, bytes, list, dict) and (length := len(to_text(cell))) > self.longest_cell:
                    self.longest_cell = length
            if "error" in row.asked:
                self.faults += 1
                self.first_fault = self.first_fault or f"{place}: {row.asked['error']}"
        self.digest, self.row_bytes = digest.hexdigest(), size / max(1, self.count)

    def _rows(self, rows: Iterator[NamedRow], layout: Layout) -> Iterator[tuple[str, SheetRow]]:
        @lru_cache(256)  # Rows nearly always have the same columns.
        def match(names: tuple[str, ...]) -> dict[str, list[str]]:
            for notice in layout.passed_over(list(names)):
                layout.notify(notice)
            return layout.match(list(names))

        first: Seen | None = None
        while batch := list(islice(rows, BATCH_ROWS)):
            flats, self._seen = _flattened(batch, layout, self._seen)
            first = first or self._seen
            self._is_settled = first == self._seen
            for (place, cells), flat in zip(batch, flats, strict=True):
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


def _flattened(batch: Sequence[NamedRow], layout: Layout, seen: Seen) -> tuple[list[dict[str, Any]], Seen]:
    """Returns each row's cells as `fit` would see them, and what has been seen with this batch."""
    more = replace(seen)
    try:
        return [cells for _, cells in flatten(batch, layout, more)], more
    except InvalidInput as error:
        if len(batch) == 1:
            return [{FAULT: str(error)}], seen
    # The others must be read as they would be without the bad rows.
    quiet = replace(layout, notify=lambda notice: None)
    alone = [_flattened([row], quiet, seen)[0][0] for row in batch]
    good = [row for row, own in zip(batch, alone, strict=True) if FAULT not in own]
    flats, seen = _flattened(good, layout, seen)
    rest = iter(flats)
    return [own if FAULT in own else next(rest) for own in alone], seen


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


def _as_bytes(row: SheetRow) -> bytes:
    return f"{row.asked.get('input', '')}\0{row.asked.get('context', '')}\0".encode()
