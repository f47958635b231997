"""The reader that turns a file, a DataFrame or a list of rows into the examples that `POST /jobs` takes."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Protocol

from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files.chats import flatten_chats
from textual_bayes.files.columns import Columns, Layout, NamedRow, Seen, Unreadable
from textual_bayes.files.decoding import File
from textual_bayes.files.doubts import Labelled, describe, mistakes
from textual_bayes.files.exports import flatten_annotations, join_instructions, with_paths
from textual_bayes.files.json_rows import cell_text, json_rows, python_rows
from textual_bayes.files.labels import distinct_labels, merge_labels, targets_of
from textual_bayes.files.objects import infer_schema
from textual_bayes.files.parquet import parquet_rows
from textual_bayes.files.tables import delimited_rows, has_columns
from textual_bayes.files.targets import read_targets
from textual_bayes.task.answers.json_text import dumps
from textual_bayes.task.answers.number import as_number
from textual_bayes.task.answers.values import is_blank

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet")
"""The suffixes that mark a command's argument as a file name."""

ZIP = b"PK\x03\x04"
PARQUET = b"PAR1"
_FENCED = re.compile(r"```\w*\r?(\n.*\n)```\s*", re.S)
OTHER_FORMATS = {b"\xd0\xcf\x11\xe0": "an xls workbook, or has a password", b"\x1f\x8b": "compressed"}


class Frame(Protocol):
    """A frame is a pandas or Polars DataFrame."""

    @property
    def columns(self) -> Any: ...


Source = str | os.PathLike[str] | Frame | Iterable[Mapping[str, Any]]

PYTHON = Layout(option=lambda name: f"read_examples({name}=...)")


@dataclass(frozen=True)
class Reading:
    """A reading holds a source's examples, and the place of each."""

    examples: list[dict[str, Any]]
    places: list[str]

    @property
    def labelled(self) -> list[Labelled]:
        return [
            Labelled(place, example.get("input", ""), example.get("context", ""), targets_of(example))
            for place, example in zip(self.places, self.examples, strict=True)
        ]


def read_examples(
    source: Source,
    *,
    input_column: Columns = None,
    context_column: Columns = None,
    target_column: Columns = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> list[dict[str, Any]]:
    """Returns the rows of a file, a DataFrame or a list of dicts, each as `{input, context?, target?}`.

    The client reads its `examples` in this way. Call it yourself to name columns, a sheet or an encoding,
    or to leave out the rows that have no target or look like mistakes.
    """
    options = input_column, context_column, target_column, sheet, encoding, skip_bad_rows
    return read(source, Layout(*options, targets="optional", option=PYTHON.option))


def read(
    source: Source | File | Iterable[str], layout: Layout, most: int | None = None
) -> list[dict[str, Any]]:
    """Returns the examples in a source. Having more than `most` is an error."""
    return read_with_places(source, layout, most).examples


def read_with_places(
    source: Source | File | Iterable[str], layout: Layout, most: int | None = None
) -> Reading:
    if isinstance(source, str | os.PathLike):
        source = File.open(Path(source).expanduser())
    if not isinstance(source, File):
        # Predictions are paired with their inputs by position, so an empty input must not be skipped.
        rows = python_rows(source)
        # The server checks the targets, and its row numbers are right for these rows.
        return _reading(rows if layout.targets == "ignored" else _filled(rows), layout, most, checks=False)
    name, notify = source.name, layout.notify
    layout = replace(layout, notify=lambda notice: notify(f"{name}: {notice}"))
    try:
        reading = _reading(_filled(read_rows(source, layout)), layout, most, checks=True)
    except InvalidInput as error:
        raise InvalidInput(f"{source.name}: {error}") from None
    if not reading.examples:
        raise InvalidInput(f"{source.name}: holds no examples")
    return reading


def read_for_job(
    source: Path | File, layout: Layout, job: Mapping[str, Any], most: int | None = None
) -> tuple[Reading, dict[str, Any]]:
    """Returns a new job's examples, and the `choices` or the `schema` that the job leaves to them."""
    # A file whose schema is inferred is read twice, and each notice is given once.
    layout = replace(layout.for_job(job), notify=cache(layout.notify))
    reading, answers = read_with_places(source, layout, most), layout.answers
    objects = [each["target"] for each in reading.examples if isinstance(each.get("target"), dict)]
    if objects and answers.schema is None:
        found = {"schema": infer_schema(objects)}
        layout.notify(
            f"no schema was given, so the targets suggest this one: {shorten(dumps(found['schema']), 5000)}"
        )
        return read_with_places(source, layout.for_job({**job, **found}), most), found
    if answers.choices or not (answers.type_name in ("choice", "set") or job.get("ordered")):
        return reading, {}
    labels = [label for label in distinct_labels(reading.examples) if not answers.is_unanswerable(label)]
    return reading, {"choices": _as_scale(labels) if job.get("ordered") else labels}


def _as_scale(labels: Sequence[str]) -> list[str]:
    numbers = {label: number for label in labels if (number := as_number(label)) is not None}
    if len(numbers) < len(labels):
        raise InvalidInput("choices: a file cannot show the order of a scale's words, so list them in order")
    return sorted(labels, key=numbers.__getitem__)


def read_rows(file: File, layout: Layout) -> Iterator[NamedRow]:
    if file.data.startswith(ZIP):
        from textual_bayes.files.workbooks import workbook_rows  # openpyxl is slow to import.

        return workbook_rows(file.data, layout)
    if file.data.startswith(PARQUET):
        return parquet_rows(file.data)
    for mark, kind in OTHER_FORMATS.items():
        if file.data.startswith(mark):
            raise InvalidInput(f"is {kind}: save it as xlsx, CSV or JSON Lines")
    text = file.text(layout)
    if fenced := _FENCED.fullmatch(text):  # Its lines keep their numbers.
        text = fenced[1]
    if not text.strip():
        return iter(())
    if (kind := text_format(file.name, text, layout)) == "lines":
        lines = enumerate(text.split("\n"), start=1)
        return ((f"line {number}", {"input": line}) for number, line in lines if line.strip())
    return json_rows(text, layout) if kind == "json" else delimited_rows(text, layout)


def text_format(name: str, text: str, layout: Layout) -> Literal["lines", "json", "table"]:
    """Says whether a text that is not blank holds an input on each line, JSON, or a table."""
    suffix = Path(name).suffix.lower()
    if suffix == ".txt" and layout.targets != "required" and not has_columns(text, layout):
        return "lines"
    is_json = suffix in JSON_SUFFIXES or (suffix not in (".csv", ".tsv") and text.lstrip()[0] in "[{")
    return "json" if is_json else "table"


def _filled(rows: Iterator[NamedRow]) -> Iterator[NamedRow]:
    return (row for row in rows if any(cell not in (None, "") for cell in row[1].values()))


def _reading(source: Iterator[NamedRow], layout: Layout, most: int | None, checks: bool) -> Reading:
    rows = _flat_rows(source, layout, most)
    match = cache(lambda names: layout.match(list(names)))  # Rows nearly always have the same columns.
    examples: list[dict[str, Any]] = [{} for _ in rows]
    faults, target_cells, columns = {}, {}, None
    for index, (_, cells) in enumerate(rows):
        try:
            matched = match(tuple(cells))
            columns = columns or list(cells)
            examples[index] = question_of(cells, matched)
            if "target" in matched:
                target_cells[index] = {name: cells[name] for name in matched["target"]}
        except InvalidInput as error:
            faults[index] = str(error)
    if rows and columns is None:  # The fault lies with the columns, and not with some rows.
        raise InvalidInput(f"{rows[0][0]}: {faults[0]}")
    for notice in layout.passed_over(columns) if columns else ():
        layout.notify(notice)
    targets = read_targets(target_cells, layout, checks)
    # Without this, a file that is read before its job is known would keep its unlabelled rows.
    is_needed = layout.targets == "required" or (
        layout.skip_bad_rows and targets.values and layout.answers.type_name != "long"
    )
    for index, example in enumerate(examples):
        if index in targets.values:
            example["target"] = targets.values[index]
        elif is_needed and index not in faults:
            names = ", ".join(map(repr, target_cells.get(index, ["target"])))
            faults[index] = f"the target ({names}) is empty"
    blank = [index for index in targets.values if all(map(is_blank, target_cells[index].values()))]
    if blank:  # Only a set or an object can be blank.
        named = describe([place for place, _ in rows], dict.fromkeys(blank, "the target is blank"))
        layout.notify(
            f"{named}, which means that nothing applies. Take out any that is only not labelled yet."
        )
    merge_labels(examples, layout.notify, are_sets=layout.answers.type_name == "set")
    return _without_bad_rows(Reading(examples, [place for place, _ in rows]), faults | targets.faults, layout)


def _flat_rows(source: Iterator[NamedRow], layout: Layout, most: int | None) -> Sequence[NamedRow]:
    rows = list(islice(source, most and most + 1))
    if most and len(rows) > most:
        raise InvalidInput(f"holds more than the limit of {most:,} examples")
    return flatten(rows, layout, Seen())


def flatten(rows: Sequence[NamedRow], layout: Layout, seen: Seen) -> Sequence[NamedRow]:
    """Returns the rows with their paths followed and their chats taken apart, and adds them to `seen`."""
    tasks = list(flatten_annotations(with_paths(rows, layout, seen), layout))
    return join_instructions(flatten_chats(tasks, layout, seen), layout, seen)


def _without_bad_rows(reading: Reading, faults: dict[int, str], layout: Layout) -> Reading:
    """Names all the rows that cannot be used or look like mistakes, and leaves them out if that is asked."""
    rows, option = reading.labelled, layout.option("skip_bad_rows")
    bad = faults | mistakes(rows, layout.answers)
    if not bad:
        return reading
    named = describe(reading.places, bad)
    if layout.skip_bad_rows and len(bad) < len(rows):
        layout.notify(f"left out {named}.")
        kept = [index for index in range(len(rows)) if index not in bad]
        return Reading([reading.examples[i] for i in kept], [reading.places[i] for i in kept])
    if faults:
        can_skip = len(bad) < len(rows) and layout.targets != "ignored"
        raise InvalidInput(f"{named}. Mend such rows, or leave them out with {option}" if can_skip else named)
    layout.notify(f"{named}. Such rows are kept, unless you leave them out with {option}.")
    return reading


def question_of(cells: dict[str, Any], matched: dict[str, list[str]]) -> dict[str, Any]:
    """Returns a row's input, and its context if it has one."""
    for name in (name for names in matched.values() for name in names):
        if isinstance(cells[name], Unreadable):
            raise InvalidInput(f"{name!r} holds {cells[name].description}")
    question = {}
    for field in ("input", "context"):
        names = matched.get(field, [])
        texts = {name.strip(): text for name in names if (text := cell_text(field, cells[name]))}
        # Where there are several columns, their names tell the model which part is which.
        parts = [
            text if len(names) == 1 or name.isdigit() else f"{name}: {text}" for name, text in texts.items()
        ]
        if parts:
            question[field] = "\n".join(parts)
    if "input" not in question:
        raise InvalidInput(f"the input ({', '.join(map(repr, matched['input']))}) is empty")
    return question
