"""Records from rows of cells: find the header, and skip what is not data."""

from collections.abc import Iterable, Iterator, Sequence

from textual_bayes.files.layout import Layout, Record

Row = tuple[int, list[str]]
"""Its number in the file, and its cells. Empty rows are left out."""

TITLE_ROWS = 20
"""How far down the header may be."""


def find_header(top: Sequence[Row], layout: Layout) -> Row | None:
    """The row that best names the columns. A title or a group's heading may name some too."""
    fitting = [
        row
        for place, row in enumerate(top)
        if layout.fits(row[1]) and (layout.evidence(row[1]) > 1 or _is_under_titles(row, top[:place]))
    ]
    return max(fitting, key=lambda row: (layout.evidence(row[1]), filled_width(row[1])), default=None)


def _is_under_titles(row: Row, above: Sequence[Row]) -> bool:
    """One cell that says "question" proves little, as it may be data."""
    widest, width = max((filled_width(cells) for _, cells in above), default=0), filled_width(row[1])
    return width > widest or (width == widest == 1 and (len(above) == 1 or above[-1][0] < row[0] - 1))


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
