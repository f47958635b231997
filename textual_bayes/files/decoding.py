"""From a file's bytes to its text."""

import codecs
import logging
from pathlib import Path

from textual_bayes.errors import InvalidInput

logger = logging.getLogger(__name__)

FILE_BYTES = 64 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: Path) -> str:
    """The text, with every line ending in a plain line feed."""
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot be read: {error.strerror}") from error
    if len(data) > FILE_BYTES:
        raise InvalidInput(f"is larger than the limit of {FILE_BYTES // 2**20} MiB")
    if data.startswith(_SPREADSHEETS):
        raise InvalidInput("is a workbook or an archive: save it as CSV")
    text = _decode(data, path).lstrip("\ufeff").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding is None and b"\x00" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fault = InvalidInput(f"line {line} is not valid {error.encoding.upper()}: save the file as UTF-8")
        # Valid UTF-8 before the fault means a damaged file, not another encoding.
        if encoding or not data[: error.start].isascii():
            raise fault from None
    try:
        text = data.decode("cp1252")
    except UnicodeDecodeError:
        raise fault from None
    logger.warning("%s is not UTF-8, so it was read as Windows-1252. Check its accented letters.", path.name)
    return text
