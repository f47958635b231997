"""Reading a file that holds one JSON object, and creating files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from textual_bayes.errors import InvalidInput
from textual_bayes.files.decoding import File


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(File.open(path).data)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path.name}: not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise InvalidInput(f"{path.name}: must hold one JSON object")
    return document


@contextmanager
def creating(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A new file. One that exists is never overwritten."""
    try:
        with path.open("x", encoding=encoding, newline="") as file:
            yield file
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error
