"""Reading a file of any size row by row. Its top decides its format, by the rules of the other readers."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files import parquet
from textual_bayes.files.columns import FAULT, Layout, NamedRow
from textual_bayes.files.decoding import FILE_BYTES, File, decoded_lines, find_encoding
from textual_bayes.files.examples import OTHER_FORMATS, PARQUET, ZIP, read_rows, text_format
from textual_bayes.files.json_rows import is_json_lines, json_line
from textual_bayes.files.tables import delimited_lines

TOP_CHARACTERS = 2**20
WORKBOOK_BYTES = 2**30
"""The most that a workbook on this machine may unpack to. An uploaded one has the usual, lower limit."""


@dataclass
class Stream:
    name: str
    _open: Callable[[], BinaryIO]
    is_local: bool
    _encoding: str | None = None

    @classmethod
    def of(cls, source: Path | File) -> "Stream":
        if isinstance(source, Path) and source.is_file():
            return cls(source.name, lambda: source.open("rb"), is_local=True)
        file = File.open(source) if isinstance(source, Path) else source  # A pipe can be read only once.
        return cls(file.name, partial(io.BytesIO, file.data), is_local=False)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self._open() as file:
                yield file
        except OSError as error:
            raise InvalidInput(f"cannot be read: {error.strerror}") from error

    def head(self, size: int = 4) -> bytes:
        with self.open() as file:
            return file.read(size)

    def lines(self, layout: Layout) -> Iterator[str]:
        with self.open() as file:
            self._encoding = self._encoding or find_encoding(file, layout)
            yield from decoded_lines(file, self._encoding)


def stream_rows(stream: Stream, layout: Layout) -> Iterator[NamedRow]:
    """Yields the rows that are not blank. One that cannot be parsed says why, in a cell called `FAULT`."""
    return (row for row in _rows(stream, layout) if any(cell not in (None, "") for cell in row[1].values()))


def parquet_schema(stream: Stream) -> Any:
    if stream.head() != PARQUET:
        return None
    with stream.open() as file, parquet.opening(file) as opened:
        return opened.schema_arrow


def _rows(stream: Stream, layout: Layout) -> Iterator[NamedRow]:
    if (head := stream.head()) == PARQUET:
        with stream.open() as file:
            records = parquet.records(file, is_limited=not stream.is_local)
            yield from ((f"row {number}", cells) for number, cells in enumerate(records, start=1))
    elif head == ZIP:
        from textual_bayes.files.workbooks import workbook_rows  # openpyxl is slow to import.

        most_bytes = WORKBOOK_BYTES if stream.is_local else None
        yield from workbook_rows(stream.head(-1), layout, most_bytes, keeps_values=True)
    elif head.startswith(tuple(OTHER_FORMATS)):
        yield from read_rows(File(stream.name, head), layout)  # It refuses them, and says what they are.
    else:
        yield from _text_rows(stream, layout)


def _text_rows(stream: Stream, layout: Layout) -> Iterator[NamedRow]:
    lines, top = partial(stream.lines, layout), io.StringIO()
    for line in lines():
        if top.tell() > TOP_CHARACTERS:
            break
        top.write(line)
    if not (text := top.getvalue()).strip():
        return iter(())
    kind = None if text.startswith("```") else text_format(stream.name, text, layout)
    filled = ((f"line {number}", line) for number, line in enumerate(lines(), start=1) if line.strip())
    if kind == "lines":
        return ((place, {"input": line.removesuffix("\n")}) for place, line in filled)
    if kind == "table":
        return delimited_lines(text, lines, layout)
    if kind == "json" and is_json_lines(text):
        return (_json_row(place, line) for place, line in filled)
    if len(data := stream.head(FILE_BYTES + 1)) > FILE_BYTES:
        raise InvalidInput(f"is one document of over {FILE_BYTES // 2**20} MiB: save it as JSON Lines or CSV")
    return read_rows(File(stream.name, data), layout)


def _json_row(place: str, line: str) -> NamedRow:
    try:
        return json_line(place, line)
    except InvalidInput as error:
        return place, {FAULT: f"{error}: {shorten(line.strip(), 200)}"}
