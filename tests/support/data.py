"""Other people's data, which the project does not ship."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("EVALUATION_DATA", Path(__file__).parents[3] / "shared" / "data"))


def data_file(*parts):
    path = FOLDER.joinpath(*parts)
    if not path.exists():
        reason = f"{'/'.join(parts)} is not in the evaluation data: set EVALUATION_DATA to its folder"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path


def read_lines(*parts):
    return [json.loads(line) for line in data_file(*parts).read_text(encoding="utf-8").split("\n") if line]
