"""Creating the files that commands write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from textual_bayes.errors import InvalidInput


@contextmanager
def creating(
    path: Path, encoding: str = "utf-8", keep: Callable[[], bool] = lambda: True
) -> Iterator[TextIO]:
    """A new file. One that exists is never overwritten, so one that is not worth keeping is removed."""
    try:
        file = path.open("x", encoding=encoding, newline="")
        try:
            with file:
                yield file
        finally:
            if not keep():
                path.unlink()
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error
