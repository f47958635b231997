"""Records from rows of cells: find the header, and skip what is not data."""

from collections.abc import Iterable, Iterator, Sequence

from textual_bayes.files.layout import Layout, Record

Row = tuple[int, list[str]]
"""Its number in the file, and its cells. Empty rows are left out."""

TITLE_ROWS = 20
"""How far down the header may be."""


def find_header(top: Sequence[Row], layout: Layout) -> Row | None:
    """The first row that names the columns."""
    widest = 0
    for number, cells in top:
        width = filled_width(cells)
        # One cell that says "question" proves little, so the rows above it must be narrower, as titles are.
        if layout.fits(cells) and (layout.targets == "required" or width > widest):
            return number, cells
        widest = max(widest, width)
    return None


def likeliest_header(top: Sequence[Row]) -> Row:
    """For the error that lists the columns which a file does have."""
    return max(top, key=lambda row: min(filled_width(row[1]), 2), default=(0, []))


def rows_under(header: Row, rows: Iterable[Row]) -> Iterator[Row]:
    """Files that were pasted together repeat their header."""
    return (row for row in rows if row[0] > header[0] and _bare(row[1]) != _bare(header[1]))


def to_record(place: str, header: list[str], cells: list[str]) -> Record:
    return place, dict(zip(header, cells + [""] * len(header), strict=False))


def filled_width(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _bare(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff") for cell in cells]
