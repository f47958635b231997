"""The reader of Parquet files. It needs pyarrow, which is large and so comes with an extra."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import NamedRow
from textual_bayes.files.json_rows import python_rows

UNPACKED_BYTES = 256 * 2**20
MOST_ROWS = 2**20
BATCH_ROWS = 32
"""The rows that are unpacked at once. A text that every row repeats is stored once, and grows only then."""

_TOO_LARGE = f"unpacks to more than the limit of {UNPACKED_BYTES // 2**20} MiB or {MOST_ROWS:,} rows"


def parquet_rows(data: bytes) -> Iterator[NamedRow]:
    return python_rows(records(io.BytesIO(data)))


def records(source: BinaryIO, is_limited: bool = True) -> Iterator[dict[str, Any]]:
    """Yields the rows. A file needs no limit if they are not kept, and it is the user's own."""
    with opening(source) as file:
        stated = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
        if is_limited and (stated > UNPACKED_BYTES or file.metadata.num_rows > MOST_ROWS):
            raise InvalidInput(_TOO_LARGE)
        unpacked = 0
        for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
            if is_limited and (unpacked := unpacked + batch.nbytes) > UNPACKED_BYTES:
                raise InvalidInput(_TOO_LARGE)
            yield from batch.to_pylist()


@contextmanager
def opening(source: BinaryIO) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InvalidInput(
            "is Parquet, which needs `pip install pyarrow`. Or save it as xlsx, CSV or JSON Lines"
        ) from None
    try:
        yield pyarrow.parquet.ParquetFile(source)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InvalidInput("is a damaged Parquet file: save it again") from error
