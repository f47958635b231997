"""Tables of text cells: CSV and TSV, and the search for a header that workbooks also use."""

import csv
import io
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from statistics import median_low

from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import FAULT, Layout, NamedRow, Renamed, is_usual, plain
from textual_bayes.files.quoting import (
    BAD_QUOTE,
    Lines,
    Misquoted,
    Row,
    filled_width,
    may_hide_rows,
    split_rows,
)
from textual_bayes.task.answers.amounts import read_amounts
from textual_bayes.task.answers.schema import branches

LONGEST_CELL = 64 * 2**20
TITLE_ROWS = 20
"""The number of rows that are searched for the header."""
SEPARATORS = ",\t;|"

_SEPARATOR_LINE = re.compile(r'"?sep=."?\n')


class MadeUp(list[str]):
    """These are the names made up for a table without a header. They stand just above its first row."""


def delimited_rows(text: str, layout: Layout) -> Iterator[NamedRow]:
    """Returns the rows of CSV or TSV. A cell stays the text that was typed: `007` is not 7."""
    separator, header = _find_separator(text, layout)
    names = name_columns(header, _top(text, separator), layout)
    rows = _named_rows(partial(io.StringIO, text), separator, header, names, layout)
    if separator == ";" and (columns := _number_columns(names, layout)):
        return _with_decimal_points(list(rows), columns, layout)
    return rows


def delimited_lines(top: str, lines: Lines, layout: Layout) -> Iterator[NamedRow]:
    """Returns the rows of a table that may not fit in memory. One that is malformed gets a `FAULT`."""
    separator, header = _find_separator(top, layout)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    names = name_columns(header, _top(top, separator), layout)
    return _named_rows(lines, separator, header, names, layout, is_lenient=True)


def _named_rows(
    lines: Lines, separator: str, header: Row, names: list[str], layout: Layout, is_lenient: bool = False
) -> Iterator[NamedRow]:
    named, suspects = _extent(header[1]), []
    # A spreadsheet shows a cell with line breaks in one row, and hides a line that names the separator.
    hidden = sum(cell.count("\n") for cell in header[1]) + bool(_SEPARATOR_LINE.match(next(lines(), "")))
    first = header[0] + isinstance(header[1], MadeUp)
    for line, cells in rows_under(header, split_rows(lines, separator, first, keeps_all=is_lenient)):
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
        if isinstance(cells, Misquoted):
            row[FAULT] = BAD_QUOTE
        if may_hide_rows(cells, separator, named):
            suspects.append(line)
        yield place, row
        hidden += sum(cell.count("\n") for cell in cells)
    if suspects:
        listed = shorten(", ".join(map(str, suspects[:20])), 60)
        layout.notify(
            f"line{'s' * (len(suspects) > 1)} {listed}: a quoted cell holds several lines that look like "
            "rows, and was read as one cell. Check for a stray quote."
        )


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
    tops = {separator: _top(text, separator) for separator in SEPARATORS}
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


def _top(text: str, separator: str) -> list[Row]:
    return list(islice(split_rows(partial(io.StringIO, text), separator), TITLE_ROWS))


def _strength(header: Row, top: Sequence[Row], layout: Layout) -> tuple[int, ...]:
    if not isinstance(header[1], MadeUp):
        return 1, layout.evidence(header[1]), len(header[1])
    # The separator splits every row alike. Text holds commas more often than it holds the others.
    return 0, len(header[1]) > 1, sum(len(cells) == len(header[1]) for _, cells in top)


def find_header(top: Sequence[Row], layout: Layout) -> Row | None:
    """Returns the row that best names the columns, or None if no row names the required ones."""
    if layout.is_by_position:
        return _header_for_positions(top, layout)
    fitting = [
        row
        for place, row in enumerate(top)
        if layout.fits(row[1]) and not _is_data(row, top[:place], top[place + 1 :], layout)
    ]
    best = max(fitting, key=lambda row: (layout.evidence(row[1]), filled_width(row[1])), default=None)
    return best or _header_for_labels(top, layout)


def _is_data(row: Row, above: Sequence[Row], below: Sequence[Row], layout: Layout) -> bool:
    """Says whether a row with the right names is only a row of a table, with a label such as "question"."""
    if not above:
        return False
    cells, evidence = row[1], layout.evidence(row[1])
    if evidence < 2 and not _is_under_titles(row, above):
        return True
    found = {name for field in layout.required for name in layout.candidates(field, cells)}
    others = list(rows_under(row, below))
    if any(filled_width(own) > 1 for _, own in above) and all(
        _recurs(name, cells.index(name), others) for name in found
    ):
        return True
    return any(_heads(own, row, above[-1], below, layout) for _, own in above if layout.evidence(own))


def _is_under_titles(row: Row, above: Sequence[Row]) -> bool:
    """Returns whether the rows above look like titles. If not, a cell that says "question" may be data."""
    widest, width = max(filled_width(cells) for _, cells in above), filled_width(row[1])
    if width == widest == 1:
        return len(above) == 1 or above[-1][0] < row[0] - 1
    # pandas leaves the first heading blank.
    return width > widest and not any(filled_width(own) > 1 and _is_over(own, row[1]) for _, own in above)


def _is_over(headings: list[str], cells: list[str]) -> bool:
    """Says whether the first row has a heading for each of the cells, after any that it leaves blank."""
    return _extent(headings) == _extent(cells) and not _has_gaps(headings)


def _heads(names: list[str], row: Row, above: Row, below: Sequence[Row], layout: Layout) -> bool:
    """Says whether an earlier row that names a column is the header, and not a title such as "Prompt"."""
    cells = row[1]
    if not (layout.fits(names) or _is_over(names, cells)):
        return False
    if filled_width(names) > 1 and cells[0].strip().isdecimal():  # It is the row's number or id.
        return True
    is_narrow = _extent(names) < median_low(_extent(own) for _, own in (row, *below))
    is_after_blank = row[0] > above[0] + 1 + "".join(above[1]).count("\n")
    is_set_apart = _has_gaps(names) or all(map(is_usual, cells)) or is_after_blank
    return not (is_narrow or (is_set_apart and layout.evidence(cells) > 1))


def _extent(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, start=1) if cell.strip()), default=0)


def _has_gaps(cells: list[str]) -> bool:
    """Says whether there are blanks between filled cells, as there are between the titles of groups."""
    return filled_width(cells) < _extent(cells[: _extent(cells)][::-1])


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


def name_columns(header: Row, top: Sequence[Row], layout: Layout) -> list[str]:
    """Returns a different name for each column, once it is clear that those which are needed are there."""
    layout.match(header[1])
    if isinstance(header[1], MadeUp):
        guess = "" if layout.is_by_position else f", and column {header[1].index('input') + 1} as the input"
        layout.notify(
            f"it seems to have no header, so row {header[0] + 1} was read as its first example{guess}. "
            f"If it has one, give a name from it to {layout.option('input_column')}."
        )
    elif titles := [
        " ".join(filter(None, cells))
        for line, cells in top
        if line < header[0] and not cells[0].startswith("sep=")
    ]:
        left_out = "the row above it was" if len(titles) == 1 else f"the {len(titles)} rows above it were"
        layout.notify(
            f"row {header[0]} was read as the header, so {left_out} left out: "
            f"{shorten(' / '.join(titles), 80)!r}."
        )
    firsts = {name: place for place, name in reversed(list(enumerate(header[1], start=1))) if name.strip()}
    return [
        name if firsts.get(name) == place else renamed(name, place, firsts)
        for place, name in enumerate(header[1], 1)
    ]


def renamed(name: str, place: int, taken: Container[str]) -> Renamed:
    """Returns a name for a column whose own is blank or is another's."""
    text = f"column {place}"
    while text in taken:
        text += "_"
    made_up = Renamed(text)
    made_up.original = name
    return made_up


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


def _bare(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff ") for cell in cells]
