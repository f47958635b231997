"""Reading a file that holds one JSON object."""

import json
from pathlib import Path
from typing import Any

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
