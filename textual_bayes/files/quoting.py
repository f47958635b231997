"""Splitting the lines of CSV and TSV into cells, where quotes may be misused."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import dropwhile, islice

from textual_bayes.errors import InvalidInput

Row = tuple[int, list[str]]
"""A row's number in its file, and its cells in order. Readers leave out empty rows."""
Lines = Callable[[], Iterator[str]]
"""A function that gives a text's lines, from the first, each time that it is called."""

BAD_QUOTE = "a quote is not closed, or not doubled"
MOST_READINGS = 10
"""How often, on average, each line may be read in search of closing quotes."""

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Misquoted(list[str]):
    """These are the cells of a line whose quotes are wrong. Such quotes are kept as text."""


def split_rows(
    lines: Lines, separator: str, strict_below: int | None = None, keeps_all: bool = False
) -> Iterator[Row]:
    """Yields the filled rows. Quotes are checked from line `strict_below` on, as titles may misuse them.

    With `keeps_all`, cells keep their leading spaces, and a line with a bad quote is a `Misquoted` row.
    """
    if separator == "\t" and _is_one_row_a_line(lines()):
        yield from _tabbed_lines(lines())
        return
    line, lines_read = max(1, strict_below or 0), 0
    source = _Rereadable(islice(lines(), line - 1, None))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict_below is not None)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            lines_read += len(source.taken)
            if not keeps_all or lines_read > MOST_READINGS * (line + len(source.taken)):
                raise InvalidInput(f"line {line}: {BAD_QUOTE} ({error})") from None
            source.keep_first()
            cells = Misquoted(_as_typed(source.taken[0], separator))
        else:
            if keeps_all and f"{separator} " in separator + (text := "".join(source.taken)):
                cells = _as_typed(text, separator)
        if filled_width(cells):
            yield line, cells
        line += len(source.taken)
        source.taken.clear()


class _Rereadable:
    """These lines remember the row that is being read, so that those which a quote swallowed can go back."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.taken: list[str] = []
        self._lines, self._again = lines, deque[str]()

    def __iter__(self) -> "_Rereadable":
        return self

    def __next__(self) -> str:
        self.taken.append(line := self._again.popleft() if self._again else next(self._lines))
        return line

    def keep_first(self) -> None:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _as_typed(row: str, separator: str) -> list[str]:
    """Returns a row's cells, of which only those that are wholly in quotes lose them."""
    found = _cell_pattern(separator).findall(row.removesuffix("\n") + separator)
    return [quoted.replace('""', '"') or bare for quoted, bare in found]


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    return re.compile(rf'(?: *+"((?:[^"]++|"")*+)"|([^{separator}]*+))[{separator}]')


def may_hide_rows(cells: list[str], separator: str, width: int) -> bool:
    """Says whether a row's lines could each be a row, as when two stray quotes enclose them."""
    if "\n" not in (text := separator.join(cells)):
        return False
    if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):  # Text has few tabs.
        return True
    counts = [line.count(separator) + 1 for line in text.split("\n")]
    return min(counts) >= width > 1 and all(count == width for count in counts[1:-1])


def filled_width(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_one_row_a_line(lines: Iterable[str]) -> bool:
    table = dropwhile(lambda line: "\t" not in line, lines)  # Title lines have no tabs.
    return len({line.count("\t") for line in table if line.strip()}) == 1


def _tabbed_lines(lines: Iterable[str]) -> Iterator[Row]:
    """Yields a row for each line. Many programs write TSV without quoting, so a stray quote is text."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            quoted = ((cell, _QUOTED.fullmatch(cell)) for cell in line.removesuffix("\n").split("\t"))
            yield number, [match[1].replace('""', '"') if match else cell for cell, match in quoted]
