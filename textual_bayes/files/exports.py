"""Rows as other programs export them: nested in JSON, from Label Studio, or with Alpaca's instructions."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from textual_bayes.files.columns import (
    FAULT,
    INSTRUCTION,
    Layout,
    NamedRow,
    Seen,
    Unreadable,
    plain,
    up_to_two,
)
from textual_bayes.files.json_rows import cell_text

_STEP = re.compile(r"[^.\[\]]+")
_RESULT_VALUES = ("choices", "rating", "number", "text", "datetime")
"""Where Label Studio keeps the label of a whole task."""


def with_paths(rows: Sequence[NamedRow], layout: Layout, seen: Seen) -> Sequence[NamedRow]:
    """Returns the rows with a column for each path, such as `data.text`, that the user gave."""
    given = [name for field in ("input", "context", "target") for name in layout.named(field)]
    for path in (name for name in given if len(_STEP.findall(name)) > 1):
        steps = _STEP.findall(path)
        found = [_follow(cells, steps) for _, cells in rows]
        if path in seen.paths or any(value is not None for value in found):
            seen.paths |= {path}
            rows = [(place, cells | {path: value}) for (place, cells), value in zip(rows, found, strict=True)]
    return rows


def _follow(value: Any, steps: list[str]) -> Any:
    for step in steps:
        if isinstance(value, list) and step.isdecimal() and len(step) < 10:
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, list):  # As in `answers.text`, where there are several answers.
            found = (item.get(step) for item in value if isinstance(item, dict))
            value = [each for item in found for each in (item if isinstance(item, list) else [item])]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def flatten_annotations(rows: Sequence[NamedRow], layout: Layout) -> Iterator[NamedRow]:
    """Yields a row for each annotation in Label Studio's tasks, so that those which disagree are noticed."""
    by_path = any(name.startswith("annotations") for name in layout.named("target"))
    for place, cells in rows:
        data, annotations = cells.get("data"), cells.get("annotations")
        if not (isinstance(data, dict) and isinstance(annotations, list)):
            yield place, cells
            continue
        if len(data) == 1 and not layout.candidates("input", [*cells, *data]):
            data = data | {"input": next(iter(data.values()))}
        done = [each for each in annotations if isinstance(each, dict) and not each.get("was_cancelled")]
        results = [] if by_path or layout.targets == "ignored" else list(map(_results, done))
        for labels in results or [{}]:
            only = {"target": next(iter(labels.values()), None)}
            yield place, cells | data | (labels if layout.named("target") or len(labels) > 1 else only)


def _results(annotation: dict[str, Any]) -> dict[str, Any]:
    """Returns an annotation's labels, by the names of the controls that gave them."""
    results, labels = annotation.get("result"), {}
    for result in results if isinstance(results, list) else ():
        value = result.get("value") if isinstance(result, dict) else None
        if isinstance(value, dict) and "start" not in value:  # That would label a span, not the task.
            label = next((value[kind] for kind in _RESULT_VALUES if kind in value), None)
            labels[str(result.get("from_name"))] = (
                label[0] if isinstance(label, list) and len(label) == 1 else label
            )
    return labels


def join_instructions(rows: Sequence[NamedRow], layout: Layout, seen: Seen) -> Sequence[NamedRow]:
    """Returns the rows with each instruction in front of its input, unless one is shared, like a prompt."""
    if layout.named("input") or layout.named("context"):
        return rows
    present = {name for _, cells in rows for name in cells}
    seen.alpaca_columns |= {name for name in present if plain(name) in (INSTRUCTION, "input")}
    names = {plain(name): name for name in sorted(seen.alpaca_columns)}
    if len(names) < 2:
        return rows
    first, second = names[INSTRUCTION], names["input"]
    pairs = {index: pair for index, (_, cells) in enumerate(rows) if (pair := _texts(cells, first, second))}
    seen.instructions = up_to_two(seen.instructions, (pair[0] for pair in pairs.values() if any(pair)))
    seen.has_inputs |= any(text for _, text in pairs.values())
    if not pairs or (len(seen.instructions) == 1 and seen.has_inputs):
        return rows
    layout.notify(
        f"each input is {first!r} followed by {second!r}. Choose with {layout.option('input_column')}."
    )
    joined = list(rows)
    for index, pair in pairs.items():
        place, cells = rows[index]
        others = {name: cell for name, cell in cells.items() if name != first}
        joined[index] = place, others | {second: "\n\n".join(filter(None, pair))}
    return joined


def _texts(cells: dict[str, Any], *names: str) -> list[str]:
    """Returns the texts of some cells, or none for a bad row, which must not change how others are read."""
    own = [cells.get(name) for name in names]
    if FAULT in cells or any(isinstance(cell, Unreadable | list | dict | bytes) for cell in own):
        return []
    return [cell_text("input", cell) for cell in own]
