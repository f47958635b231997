"""A cell's value as text, as JSON and as a type, for output in another format than it came in."""

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from textual_bayes.files.columns import Shown
from textual_bayes.task.answers.json_text import Numeral


def value_of(cell: Any) -> Any:
    """Returns what a workbook's cell holds, whatever it shows. A workbook's dates all come with a time."""
    if not isinstance(cell, Shown):
        return cell
    is_date = isinstance(cell.value, datetime) and cell.value.time() == time()
    return cell.value.date() if is_date else cell.value


def type_of(cell: Any) -> type:
    """Returns a cell's type, which is text if a column of that type could not hold the whole value."""
    if isinstance(cell, Numeral):
        return float if not cell.lstrip("-").isdecimal() else int if len(cell) < 19 else str
    value = value_of(cell)
    is_long = type(value) is int and value.bit_length() > 63
    return str if is_long or (isinstance(value, date) and getattr(value, "tzinfo", None)) else type(value)


def to_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.unrounded if isinstance(cell, Shown) else cell
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return to_json(cell) if isinstance(cell, Mapping | list) else str(cell)


def to_json(cell: Any) -> str:
    """Returns a cell as JSON, in which a number that was read from JSON is spelt as it was."""
    if isinstance(cell, Numeral):
        return cell
    if isinstance(cell, Mapping):
        return "{" + ", ".join(f"{to_json(str(name))}: {to_json(each)}" for name, each in cell.items()) + "}"
    if isinstance(cell, list | tuple):
        return f"[{', '.join(map(to_json, cell))}]"
    is_missing = isinstance(cell, float) and not math.isfinite(cell)
    return _ENCODER.encode(None if is_missing else value_of(cell))


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=to_text)
