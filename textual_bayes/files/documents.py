"""Reading a file that holds one JSON object: a job's settings, or an exported posterior."""

import json
from pathlib import Path
from typing import Any

from textual_bayes.errors import InvalidInput
from textual_bayes.files.decoding import read_text


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except InvalidInput as error:
        raise InvalidInput(f"{path.name}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path.name}: not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise InvalidInput(f"{path.name}: must hold one JSON object")
    return document
