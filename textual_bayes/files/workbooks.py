"""The reader of xlsx workbooks. A cell is the text that it shows: 7 under the format `000` is `007`.

Sheets are streamed, because openpyxl's normal mode makes an object for every cell, even in a merged range.
"""

import html
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice, zip_longest
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape

from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files import tables
from textual_bayes.files.columns import Layout, NamedRow, Shown, Unreadable, plain
from textual_bayes.files.decoding import with_line_feeds
from textual_bayes.files.quoting import Row

UNPACKED_BYTES = 256 * 2**20
MOST_COLUMNS = 256
KEPT_COLUMNS = 2048
"""The columns that are read where all cells are to be written out again."""
SHEET_ROWS = 2**20  # Excel allows no more.

_DIGITS = re.compile(r"(?P<groups>#,#*)?#*(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")
_MERGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNSAVED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>([^<]*)</f>(?:<v ?/>|<v></v>)?</c>'
)

Merges = dict[int, dict[int, int]]
"""The bottom row of each merged range, by its top row and then its column."""
Unsaved = dict[int, dict[int, str]]
"""The formulas that have no saved result, by their row and then their column."""


def workbook_rows(
    data: bytes, layout: Layout, most_bytes: int | None = None, keeps_values: bool = False
) -> Iterator[NamedRow]:
    """Yields the rows of a workbook.

    With `keeps_values`, a cell that is not text is a `Shown`, an empty one is None, and one without a heading
    gets a column.
    """
    width = KEPT_COLUMNS if keeps_values else MOST_COLUMNS
    with _opening(data, most_bytes or UNPACKED_BYTES) as reader:
        sheet, header, top = _find_sheet(reader.wb, layout, width)
        names = tables.name_columns(header, top, layout)
        merges, unsaved = _scan_xml(reader, sheet.title, header[0])
        if keeps_values and unsaved:
            layout.notify(
                f"formulas without a saved result, as in row {min(unsaved)}, are kept as text. "
                "To get their results, save the file from a spreadsheet."
            )
        rows = _rows(sheet, width, merges, unsaved, layout.notify if keeps_values else None)
        for number, cells in tables.rows_under(header, rows):
            if keeps_values:
                names += [tables.renamed("", n + 1, names) for n in range(len(names), len(cells))]
                yield f"row {number}", {name: cell or None for name, cell in zip_longest(names, cells)}
            else:
                texts = [str(each) if isinstance(each, Shown) else each for each in cells]
                yield tables.name_cells(f"row {number}", names, texts)


@contextmanager
def _opening(data: bytes, most_bytes: int) -> Iterator[Any]:
    try:
        if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()) > most_bytes:
            raise InvalidInput(f"unpacks to more than the limit of {most_bytes // 2**20:,} MiB")
        reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
        with warnings.catch_warnings(action="ignore"):  # Unsupported styles and extensions do not matter.
            reader.read()
        with closing(reader.wb):
            yield reader
    except InvalidInput:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the library, in any way.
        raise InvalidInput("is damaged, or is an archive but not an xlsx workbook: save it again") from error


def _find_sheet(workbook: Any, layout: Layout, width: int) -> tuple[Any, Row, list[Row]]:
    """Returns the sheet that holds the examples, its header, and its first rows."""
    sheets = [
        sheet
        for sheet in workbook.worksheets
        if (plain(sheet.title) == plain(layout.sheet) if layout.sheet else sheet.sheet_state == "visible")
    ]
    if not sheets:
        raise InvalidInput(f"has no sheet called {layout.sheet!r}, only {_titles(workbook.worksheets)}")
    tops = {sheet: list(islice(_rows(sheet, width), tables.TITLE_ROWS)) for sheet in sheets}
    found = {sheet: header for sheet, top in tops.items() if (header := tables.find_header(top, layout))}
    named = {sheet: header for sheet, header in found.items() if not isinstance(header[1], tables.MadeUp)}
    if len(found := named or found) > 1:
        raise InvalidInput(f"{_titles(found)} all hold examples: choose one with {layout.option('sheet')}")
    if not any(tops.values()):
        raise InvalidInput("holds no examples")
    fullest = max(sheets, key=lambda sheet: len(tops[sheet]))
    sheet, header = next(iter(found.items()), (fullest, tables.likeliest_header(tops[fullest])))
    return sheet, header, tops[sheet]


def _titles(sheets: Any) -> str:
    return shorten(", ".join(repr(sheet.title) for sheet in sheets), 200)


def _scan_xml(reader: Any, title: str, header_row: int) -> tuple[Merges, Unsaved]:
    """Returns a sheet's merged ranges and unsaved formulas, which streaming shows as empty cells."""
    # Merges come last in the XML. A parser would be slow to reach them in a sheet that has too many rows.
    paths = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    xml = reader.archive.read(paths[title])
    merges: Merges = defaultdict(dict)
    for reference in _MERGE.findall(xml):
        column, top, _, bottom = range_boundaries(reference.decode())
        if top > header_row:
            merges[top][column - 1] = bottom
    unsaved: Unsaved = defaultdict(dict)
    for reference, formula in _UNSAVED.findall(xml):
        row, column = coordinate_to_tuple(reference.decode())
        unsaved[row][column - 1] = Unreadable(f"={html.unescape(formula.decode())}")
    return merges, unsaved


def _rows(
    sheet: Any,
    width: int,
    merges: Merges | None = None,
    unsaved: Unsaved | None = None,
    notify: Callable[[str], None] | None = None,
) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state them wrongly, which would cut the table short.
    spanning: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(islice(sheet.iter_rows(), SHEET_ROWS), start=1):
        if notify and any(cell.value is not None for cell in row[width:]):
            last = get_column_letter(width)
            notify(f"cells to the right of column {last}, as in row {number}, are left out of the output.")
            notify = None
        shown = {column: _shown(cell) for column, cell in enumerate(row[:width]) if cell.value is not None}
        shown |= (unsaved or {}).get(number, {})
        if not any(shown.values()):
            continue
        # A passage that is merged down over its questions belongs to each of them.
        spanning |= {
            column: (shown.get(column, ""), end) for column, end in (merges or {}).get(number, {}).items()
        }
        shown |= {column: text for column, (text, end) in spanning.items() if number <= end}
        cells = [shown.get(column, "") for column in range(min(max(shown) + 1, width))]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return Unreadable(value) if cell.data_type == "e" else with_line_feeds(unescape(value))
    shown = Shown(_formatted(value, cell.number_format))
    shown.value, shown.number_format = value, cell.number_format or "General"
    is_float = isinstance(value, float)
    shown.unrounded = _number(value, shown.number_format, rounds=False) if is_float else str(shown)
    return shown


def _formatted(value: Any, number_format: str | None) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    # How a date is shown depends on the reader's country, so it is given in ISO form.
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)


def _number(value: float, number_format: str | None, rounds: bool = True) -> str:
    # A spreadsheet shows 15 digits, which hides the error in 0.1 + 0.2.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if not (shape := _DIGITS.fullmatch(number_format or "")):
        return f"{number:f}"
    places, percent = len(shape["decimals"] or ""), shape["percent"] or ""
    if not rounds:
        places = max(places, len(f"{number:f}".partition(".")[2]) - 2 * len(percent))
    width = len(shape["whole"]) + (places and places + 1) + (number < 0)
    with localcontext(rounding=ROUND_HALF_UP):
        return f"{number * (100 if percent else 1):0{width}{',' * bool(shape['groups'])}.{places}f}{percent}"
