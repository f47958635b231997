"""Records from CSV and TSV. A cell stays the text that was typed: `007` is not 7."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from textual_bayes.errors import InvalidInput
from textual_bayes.files import tables
from textual_bayes.files.layout import Layout, Record
from textual_bayes.files.tables import Row

SEPARATORS = ",\t;|"

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def delimited_records(text: str, layout: Layout) -> Iterator[Record]:
    separator, header = _find_separator(text, layout)
    names = header[1]
    layout.match(names)
    named = max(place for place, name in enumerate(names, start=1) if name.strip())
    for line, cells in tables.rows_under(header, _rows(text, separator, strict_below=header[0])):
        # A header that ends in a separator has an unnamed column, which a split cell would push into.
        if len(cells) > len(names) and tables.filled_width(cells[named:]):
            raise InvalidInput(
                f"line {line} has {len(cells)} cells, and the header {len(names)}: "
                f"put quotes around a cell that holds {separator!r}"
            )
        if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            layout.notify(f"line {line}: a quoted cell holds tabs and line breaks. Check for a stray quote.")
        yield tables.to_record(f"line {line}", names, cells)


def has_columns(text: str, layout: Layout) -> bool:
    """Whether a text file is a table, and not just lines."""
    separator, (_, names) = _find_separator(text, layout)
    return len(names) > 1 and layout.fits(names) and (separator == "\t" or layout.evidence(names) > 1)


def _find_separator(text: str, layout: Layout) -> tuple[str, Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    tops = {separator: list(islice(_rows(text, separator), tables.TITLE_ROWS)) for separator in SEPARATORS}
    found = {separator: row for separator, top in tops.items() if (row := tables.find_header(top, layout))}
    if found:
        best = max(found, key=lambda each: (layout.evidence(found[each][1]), len(found[each][1])))
        # With a single column, a comma is only text.
        return (best, found[best]) if len(found[best][1]) > 1 else ("\t", found[best])
    guesses = {separator: tables.likeliest_header(top) for separator, top in tops.items()}
    return min(guesses.items(), key=lambda each: (len(each[1][1]) < 2, each[1][0], -len(each[1][1])))


def _rows(text: str, separator: str, strict_below: int | None = None) -> Iterator[Row]:
    """Quotes are checked only below the header, as a title may hold anything."""
    if separator == "\t" and "\t" in text and _is_one_row_a_line(text):
        yield from _tabbed_lines(text)
        return
    lines, skipped = io.StringIO(text), max(0, (strict_below or 0) - 1)
    strict = strict_below is not None
    reader = csv.reader(
        islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = skipped + 1
    try:
        for cells in reader:
            if tables.filled_width(cells):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"line {line}: a quote is not closed, or not doubled ({error})") from None


def _is_one_row_a_line(text: str) -> bool:
    table = text[text.rfind("\n", 0, text.index("\t")) + 1 :]  # Without any titles.
    return len({line.count("\t") for line in table.split("\n") if line.strip()}) == 1


def _tabbed_lines(text: str) -> Iterator[Row]:
    """Many programs write TSV without quoting, so a stray quote is just text."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            quoted = ((cell, _QUOTED.fullmatch(cell)) for cell in line.split("\t"))
            yield number, [match[1].replace('""', '"') if match else cell for cell, match in quoted]
