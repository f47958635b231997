"""A file's bytes, and the text that they encode."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import chardet

from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Layout

FILE_BYTES = 64 * 2**20
CHUNK_BYTES = 2**20

# These give ASCII bytes other meanings, and chardet could take a valid UTF-8 file for one of them.
_NOT_ASCII = ("utf-7", "hz", "cp864", "iso2022_kr", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext")


@dataclass(frozen=True)
class File:
    name: str
    data: bytes = field(repr=False)

    @classmethod
    def open(cls, path: Path) -> "File":
        try:
            with path.open("rb") as file:
                data = file.read(FILE_BYTES + 1)
        except OSError as error:
            raise InvalidInput(f"{path.name}: cannot be read: {error.strerror}") from error
        if len(data) > FILE_BYTES:
            raise InvalidInput(f"{path.name}: is larger than the limit of {FILE_BYTES // 2**20} MiB")
        return cls(path.name, data)

    def text(self, layout: Layout) -> str:
        return with_line_feeds(_decode(self.data, layout).lstrip("\ufeff").rstrip("\x1a"))


def with_line_feeds(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def find_encoding(file: BinaryIO, layout: Layout) -> str:
    """Returns the encoding of a file of any size, once it has checked that all of the file is valid in it."""
    chunks = iter(lambda: file.read(CHUNK_BYTES) + file.readline(CHUNK_BYTES), b"")
    # The top may have a byte order mark, and the first accent may come much later.
    sample = next(chunks, b"") + b"".join(islice((each for each in chunks if not each.isascii()), 2))
    encoding = layout.encoding or _detect(sample)
    file.seek(0)
    lines = 0
    with _decoding(encoding, layout, lambda: lines):
        b"a".decode(encoding, "ignore")  # It refuses a codec that does not give text.
        decoder = codecs.getincrementaldecoder(encoding)()
        while chunk := file.read(CHUNK_BYTES):
            decoder.decode(chunk)
            lines += chunk.count(b"\n")
        decoder.decode(b"", final=True)
    _note_guess(sample, sample.decode(encoding, "ignore"), encoding, layout)
    return encoding


def decoded_lines(file: BinaryIO, encoding: str) -> Iterator[str]:
    """Yields the lines of the text that `File.text` would give."""
    file.seek(0)
    for number, line in enumerate(io.TextIOWrapper(file, encoding, errors="replace", newline="\n")):
        line = (line if number else line.lstrip("\ufeff")).rstrip("\x1a")
        if "\r" in line:
            yield from io.StringIO(with_line_feeds(line))
        else:
            yield line


def _decode(data: bytes, layout: Layout) -> str:
    encoding = layout.encoding or _detect(data)
    with _decoding(encoding, layout):
        text = data.decode(encoding)
    _note_guess(data, text, encoding, layout)
    return text


@contextmanager
def _decoding(encoding: str, layout: Layout, lines_before: Callable[[], int] = int) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        line = lines_before() + error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"line {line} is not valid {encoding.upper()}: "
            f"save the file as UTF-8, or name its encoding with {layout.option('encoding')}"
        ) from None
    except (LookupError, ValueError):
        raise InvalidInput(f"{encoding!r} is not a known encoding") from None


def _note_guess(data: bytes, text: str, encoding: str, layout: Layout) -> None:
    if not (layout.encoding or encoding.startswith("utf") or data.isascii()):
        layout.notify(
            f"it is not UTF-8, or is damaged, so it was read as {encoding}. If {_sample(text)!r} looks "
            f"wrong, name its encoding with {layout.option('encoding')}. Naming utf-8 finds a damaged line."
        )


def _detect(data: bytes) -> str:
    """Returns the encoding that chardet finds, or UTF-8 if it names none."""
    detected = chardet.detect(
        data,
        max_bytes=FILE_BYTES,  # By default it would miss an accent after the first 200 kB.
        prefer_superset=True,  # Excel saves cp1252, not Latin-1.
        compat_names=False,
        exclude_encodings=_NOT_ASCII,
        no_match_encoding=None,
    )
    return detected["encoding"] or "utf-8"


def _sample(text: str) -> str:
    """Returns the text around the first character beyond ASCII, where a wrong encoding would show."""
    first = re.search(r"[^\x00-\x7f][^\r\n]{0,20}", text)
    return re.split(r"[\r\n]", text[max(0, first.start() - 12) : first.end()])[-1] if first else ""
