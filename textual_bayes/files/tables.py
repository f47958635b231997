"""Tables of text cells: CSV and TSV, and the search for a header that workbooks also use."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import dropwhile, islice

from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import FAULT, Layout, NamedRow, Renamed, is_usual, plain
from textual_bayes.task.answers.amounts import read_amounts
from textual_bayes.task.answers.schema import branches

Row = tuple[int, list[str]]
"""A row's number in its file, and its cells in order. Readers leave out empty rows."""
Lines = Callable[[], Iterator[str]]
"""A function that gives a text's lines, from the first, each time that it is called."""

LONGEST_CELL = 64 * 2**20
TITLE_ROWS = 20
"""The number of rows that are searched for the header."""
SEPARATORS = ",\t;|"

_SEPARATOR_LINE = re.compile(r'"?sep=."?\n')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class MadeUp(list[str]):
    """These are the names made up for a table without a header. They stand just above its first row."""


def delimited_rows(text: str, layout: Layout) -> Iterator[NamedRow]:
    """Returns the rows of CSV or TSV. A cell stays the text that was typed: `007` is not 7."""
    separator, header = _find_separator(text, layout)
    names = name_columns(header, layout)
    rows = _named_rows(partial(io.StringIO, text), separator, header, names, layout)
    if separator == ";" and (columns := _number_columns(names, layout)):
        return _with_decimal_points(list(rows), columns, layout)
    return rows


def delimited_lines(top: str, lines: Lines, layout: Layout) -> Iterator[NamedRow]:
    """Returns the rows of a table that may not fit in memory. One with too many cells gets a `FAULT`."""
    separator, header = _find_separator(top, layout)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    return _named_rows(lines, separator, header, name_columns(header, layout), layout, is_lenient=True)


def _named_rows(
    lines: Lines, separator: str, header: Row, names: list[str], layout: Layout, is_lenient: bool = False
) -> Iterator[NamedRow]:
    named = max((place for place, name in enumerate(header[1], start=1) if name.strip()), default=0)
    # A spreadsheet shows a cell with line breaks in one row, and hides a line that names the separator.
    hidden = sum(cell.count("\n") for cell in header[1]) + bool(_SEPARATOR_LINE.match(next(lines(), "")))
    for line, cells in rows_under(
        header, _rows(lines, separator, strict_below=header[0] + isinstance(header[1], MadeUp))
    ):
        place, row = name_cells(
            f"row {line - hidden} at line {line}" if hidden else f"line {line}", names, cells
        )
        # A header that ends in a separator has an unnamed column, which a split cell would push into.
        if len(cells) > len(names) and filled_width(cells[named:]):
            fault = (
                f"line {line} has {len(cells)} cells, and the header {len(names)}: "
                f"put quotes around a cell that holds {separator!r}"
            )
            if not is_lenient:
                raise InvalidInput(fault)
            row |= {names[-1]: separator.join(cells[len(names) - 1 :]), FAULT: fault}
        if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            layout.notify(f"line {line}: a quoted cell holds tabs and line breaks. Check for a stray quote.")
        yield place, row
        hidden += sum(cell.count("\n") for cell in cells)


def _number_columns(names: list[str], layout: Layout) -> list[str]:
    """Returns the target's columns that may hold numbers."""
    columns, schema = layout.match(names).get("target", []), layout.answers.schema
    if schema is None:
        return columns if layout.answers.may_be_numbers else []

    def is_number(path: tuple[str, ...]) -> bool:
        forms = [schema]
        for name in path:
            forms = [
                each
                for form in forms
                if name in form.get("properties", {})
                for each in branches(form["properties"][name])
            ]
        return any(form.get("type") in ("number", "integer") for form in forms)

    return [name for name in columns if is_number(layout.answers.field_path(name))]


def _with_decimal_points(rows: list[NamedRow], columns: list[str], layout: Layout) -> Iterator[NamedRow]:
    """Settles numbers such as `1,250`. Spreadsheets use semicolons where the comma is the decimal mark."""
    for column in columns:
        texts = [text for _, cells in rows if (text := cells[column].strip())]
        try:
            amounts = read_amounts((text for text in texts if not layout.answers.is_unanswerable(text)), ",")
        except InvalidInput:  # They may be meant as text, and if not, the job says what is wrong.
            continue
        if not (amounts and amounts.unsettled):
            continue
        first = amounts.unsettled[0]
        # Among whole numbers, a comma before three digits more likely marks thousands.
        if "." not in "".join(amounts.unsettled) and 2 * sum("," in text for text in texts) > len(texts):
            layout.notify(
                f"it has semicolons, so {first!r} in {column!r} was read as {amounts.plain[first]}. "
                "If the commas mark thousands, take them out."
            )
            for _, cells in rows:
                cells[column] = amounts.plain.get(cells[column].strip(), cells[column])
        elif "." in first:
            layout.notify(f"{first!r} in {column!r} has a decimal point. If it marks thousands, take it out.")
    return iter(rows)


def has_columns(text: str, layout: Layout) -> bool:
    """Returns whether a text file is a table rather than one input a line."""
    separator, (_, names) = _find_separator(text, layout)
    is_named = layout.is_by_position or (
        not isinstance(names, MadeUp) and (separator == "\t" or layout.evidence(names) > 1)
    )
    return len(names) > 1 and layout.fits(names) and is_named


def _find_separator(text: str, layout: Layout) -> tuple[str, Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = partial(io.StringIO, text)
    tops = {separator: list(islice(_rows(lines, separator), TITLE_ROWS)) for separator in SEPARATORS}
    found = {separator: row for separator, top in tops.items() if (row := find_header(top, layout))}
    if found:
        best = max(
            reversed(found) if layout.is_by_position else found,
            key=lambda each: _strength(found[each], tops[each], layout),
        )
        # With a single column, a comma is only text.
        return (best, found[best]) if len(found[best][1]) > 1 else ("\t", found[best])
    guesses = {separator: likeliest_header(top) for separator, top in tops.items()}
    return min(guesses.items(), key=lambda each: (len(each[1][1]) < 2, each[1][0], -len(each[1][1])))


def _strength(header: Row, top: Sequence[Row], layout: Layout) -> tuple[int, ...]:
    if not isinstance(header[1], MadeUp):
        return 1, layout.evidence(header[1]), len(header[1])
    # The separator splits every row alike. Text holds commas more often than it holds the others.
    return 0, len(header[1]) > 1, sum(len(cells) == len(header[1]) for _, cells in top)


def _rows(lines: Lines, separator: str, strict_below: int | None = None) -> Iterator[Row]:
    """Yields the filled rows. Quotes are checked from line `strict_below` on, as titles may misuse them."""
    if separator == "\t" and _is_one_row_a_line(lines()):
        yield from _tabbed_lines(lines())
        return
    skipped = max(0, (strict_below or 0) - 1)
    strict = strict_below is not None
    reader = csv.reader(
        islice(lines(), skipped, None), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = skipped + 1
    try:
        for cells in reader:
            if filled_width(cells):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"line {line}: a quote is not closed, or not doubled ({error})") from None


def _is_one_row_a_line(lines: Iterable[str]) -> bool:
    table = dropwhile(lambda line: "\t" not in line, lines)  # Title lines have no tabs.
    return len({line.count("\t") for line in table if line.strip()}) == 1


def _tabbed_lines(lines: Iterable[str]) -> Iterator[Row]:
    """Yields a row for each line. Many programs write TSV without quoting, so a stray quote is text."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            quoted = ((cell, _QUOTED.fullmatch(cell)) for cell in line.removesuffix("\n").split("\t"))
            yield number, [match[1].replace('""', '"') if match else cell for cell, match in quoted]


def find_header(top: Sequence[Row], layout: Layout) -> Row | None:
    """Returns the row that best names the columns, or None if no row names the required ones."""
    if layout.is_by_position:
        return _header_for_positions(top, layout)
    fitting = [
        row
        for place, row in enumerate(top)
        if layout.fits(row[1]) and (layout.evidence(row[1]) > 1 or _is_under_titles(row, top[:place]))
    ]
    best = max(fitting, key=lambda row: (layout.evidence(row[1]), filled_width(row[1])), default=None)
    return best or _header_for_labels(top, layout)


def _header_for_positions(top: Sequence[Row], layout: Layout) -> Row | None:
    """Returns the first full row if it has a usual name or pandas's numbers, and else a made-up header."""
    # A row of one cell is a title only if an example needs more.
    line, cells = likeliest_header(top if len(layout.required) > 1 else top[:1])
    filled, below = [cell.strip() for cell in cells if cell.strip()], [row for row in top if row[0] > line]
    given = [each for each in layout.named("input") + layout.named("target") if each.isdecimal()]
    is_header = (
        any(is_usual(cell) and not _recurs(cell, place, below) for place, cell in enumerate(cells))
        or filled == [str(number) for number in range(len(filled))]
        or any(each in filled and int(each) > len(cells) for each in given)  # Such as a year.
    )
    header = (line, cells) if is_header else (line - 1, MadeUp(str(n + 1) for n in range(len(cells))))
    return header if layout.fits(header[1]) else None


def _header_for_labels(top: Sequence[Row], layout: Layout) -> Row | None:
    """Returns a made-up header for a column of texts beside one of labels, whose first label recurs."""
    line, cells = likeliest_header(top)
    below = [row for row in top if row[0] > line]
    is_pairs = filled_width(cells) == 2 and not any(filled_width(own[2:]) for _, own in top)
    if layout.named("input") or layout.named("target") or not is_pairs or any(map(is_usual, cells)):
        return None
    recurs = [_recurs(cell, place, below) for place, cell in enumerate(cells[:2])]
    if sum(recurs) != 1 or any(len(own) < 2 for _, own in below[:-1]):
        return None
    return line - 1, MadeUp("target" if is_label else "input" for is_label in recurs)


def _recurs(cell: str, column: int, rows: Sequence[Row]) -> bool:
    """Says whether other rows have a cell's text in its column, which shows it to be a label."""
    return any(plain(cell) in map(plain, cells[column : column + 1]) for _, cells in rows)


def name_columns(header: Row, layout: Layout) -> list[str]:
    """Returns a different name for each column, once it is clear that those which are needed are there."""
    layout.match(header[1])
    if isinstance(header[1], MadeUp):
        guess = "" if layout.is_by_position else f", and column {header[1].index('input') + 1} as the input"
        layout.notify(
            f"it seems to have no header, so row {header[0] + 1} was read as its first example{guess}. "
            f"If it has one, give a name from it to {layout.option('input_column')}."
        )
    firsts = {name: place for place, name in reversed(list(enumerate(header[1], start=1))) if name.strip()}
    return [
        name if firsts.get(name) == place else _renamed(name, place)
        for place, name in enumerate(header[1], 1)
    ]


def _renamed(name: str, place: int) -> Renamed:
    made_up = Renamed(f"column {place}")
    made_up.original = name
    return made_up


def _is_under_titles(row: Row, above: Sequence[Row]) -> bool:
    """Returns whether the rows above look like titles. If not, a cell that says "question" may be data."""
    widest, width = max((filled_width(cells) for _, cells in above), default=0), filled_width(row[1])
    return width > widest or (width == widest == 1 and (len(above) == 1 or above[-1][0] < row[0] - 1))


def likeliest_header(top: Sequence[Row]) -> Row:
    """Returns the first row with several cells, so that an error can list the columns that a file has."""
    return max(top, key=lambda row: min(filled_width(row[1]), 2), default=(1, []))


def rows_under(header: Row, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields the rows below the header, except the copies of it that come from joining files."""
    if isinstance(header[1], MadeUp):
        return (row for row in rows if row[0] > header[0])
    return (row for row in rows if row[0] > header[0] and _bare(row[1]) != _bare(header[1]))


def name_cells(place: str, header: list[str], cells: list[str]) -> NamedRow:
    return place, dict(zip(header, cells + [""] * len(header), strict=False))


def filled_width(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _bare(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff") for cell in cells]
