"""Writing CSV in which text stays text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

SHEET_ENCODING = "utf-8-sig"
"""Without the mark, Excel reads UTF-8 as the local code page."""

_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]|'*[\t\r]")


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    # Text is always quoted: where a spreadsheet splits on semicolons, a formula could start after one.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    file.flush()


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
