"""The choice of which columns in a file hold the input, the context and the target."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, TypeVar

from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput

logger = logging.getLogger(__name__)

T = TypeVar("T")
NamedRow = tuple[str, dict[str, Any]]
"""A row's place in its file, such as "line 3", and its cells by column name."""
Columns = str | int | Sequence[str | int] | None
"""One or more columns, each given by its name, its path or its position from 1."""

OPTIONS = {
    "input_column": "The column of inputs: its name, a path such as data.text, or its position from 1. "
    "Several, with commas between them, are joined.",
    "context_column": "The column of contexts, or several.",
    "target_column": "The column of targets, or several for an object's fields or a set's labels.",
    "sheet": "The sheet of a workbook, where several hold examples.",
    "encoding": "Such as cp1251, for a file that is not Unicode.",
}
"""The help text of each option that a user can give for a file, and that takes text."""

_USUAL_NAMES = {
    "input": ("input", "question", "text", "prompt"),
    "context": ("context", "passage"),
    "target": ("target", "answer", "label", "output", "completion"),
}
INSTRUCTION = "instruction"
"""The column that Alpaca's files have beside `input`. It is the input where no other column is."""
FAULT = "\0fault"
"""The cell in which a reader says why it could not parse a row, if it is not to stop there."""
_POSITION = re.compile(r"[0-9]{1,4}")


class MissingColumn(InvalidInput):
    pass


class Unreadable(str):
    """This is what a workbook's cell holds in place of a value: an error such as #N/A, or a bare formula."""

    @property
    def is_formula(self) -> bool:
        return self.startswith("=")

    @property
    def description(self) -> str:
        if self.is_formula:
            return "a formula without a saved result: save it from a spreadsheet, or make it text"
        return f"the error {self}"


class Shown(str):
    """This is the text that a workbook shows for a number or a date, with what the cell really holds."""

    value: Any
    number_format: str
    unrounded: str
    """The same text, with any decimals that the format hides."""


class Renamed(str):
    """This is the name made up for a column whose own is blank, or is also another's."""

    original: str


@dataclass
class Seen:
    """This is what decides how all of a file's rows are read. It is carried from one batch to the next."""

    paths: frozenset[str] = frozenset()
    """The paths given by the user that some row has."""
    openings: frozenset[Any] = frozenset()
    """The first messages of chats."""
    alpaca_columns: frozenset[str] = frozenset()
    instructions: frozenset[str] = frozenset()
    has_inputs: bool = False
    """Whether any instruction comes with an input."""


def up_to_two(known: frozenset[T], more: Iterable[T]) -> frozenset[T]:
    """Returns enough of the values to tell whether they are all the same."""
    return known if len(known) > 1 else frozenset(islice(known.union(more), 2))


@dataclass(frozen=True)
class Answers:
    """Answers are what a job says of its targets. It may say nothing, and leave that to the targets."""

    type_name: str | None = None
    choices: tuple[str, ...] = ()
    unanswerable: str | None = None
    schema: dict[str, Any] | None = None
    """An object's schema, with its references written out."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Answers":
        """Returns what a job's fields say. The server has yet to check them, and names any that is wrong."""
        given, marker = config.get("choices"), config.get("unanswerable")
        choices = tuple(str(each).strip() for each in given) if isinstance(given, list | tuple) else ()
        schema = _simplified(config["schema"]) if config.get("schema") is not None else None
        implied = "object" if schema else "choice" if choices else None
        type_name = "long" if config.get("objective") == "claims" else config.get("answer_type") or implied
        return cls(type_name, choices, None if marker is None else str(marker), schema)

    @property
    def may_be_numbers(self) -> bool:
        return self.type_name in (None, "number")

    def field_path(self, column: str) -> tuple[str, ...]:
        """Returns the field that a column such as "Due date" or `address.city` holds, if it holds one."""
        head, _, rest = column.partition(".")
        # pandas and Hugging Face flatten a target's fields to names such as `target.total`.
        return _path_in(self.schema or {}, column) or (
            _path_in(self.schema or {}, rest) if is_usual(head) else ()
        )

    def is_unanswerable(self, target: str) -> bool:
        return self.unanswerable is not None and plain(target) == plain(self.unanswerable)


@dataclass(frozen=True)
class Layout:
    """A layout holds the options for reading a file. Columns left unnamed are found by their usual names."""

    input_column: Columns = None
    context_column: Columns = None
    target_column: Columns = None
    sheet: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    targets: Literal["required", "optional", "ignored"] = "required"
    answers: Answers = Answers()
    option: Callable[[str], str] = lambda name: f"--{name.replace('_', '-')}"
    """A function that spells an option as this user types it, for use in messages."""
    notify: Callable[[str], None] = logger.warning
    """A callback that receives a notice of each guess or change that the reader makes."""

    @property
    def required(self) -> tuple[str, ...]:
        return ("input", "target") if self.targets == "required" else ("input",)

    @property
    def is_by_position(self) -> bool:
        """Says whether every column that is needed is given by its position, so that no header need be."""
        return all(
            (given := self.named(field)) and all(map(_POSITION.fullmatch, given)) for field in self.required
        )

    def for_job(self, config: Mapping[str, Any]) -> "Layout":
        """Returns the layout for a job's examples. Targets are optional if its answers are long."""
        answers = Answers.of(config)
        return replace(
            self, answers=answers, targets="optional" if answers.type_name == "long" else self.targets
        )

    def named(self, field: str, names: Iterable[str] = ()) -> list[str]:
        """Returns the columns that the user gave for a field. A comma parts two, unless it is in a name."""
        given: Columns = getattr(self, f"{field}_column")
        if not isinstance(given, str):
            return [] if given is None else [str(given)] if isinstance(given, int) else list(map(str, given))
        is_one = "," not in given or plain(given) in map(plain, names)
        return [part.strip() for part in ([given] if is_one else given.split(",")) if part.strip()]

    def candidates(self, field: str, names: Sequence[str]) -> list[str]:
        """Returns the columns that could hold the field. One with the field's own name beats the rest."""
        if given := self.named(field, names):
            found = [_columns_called(each, names) for each in given]
            return [name for columns in found for name in columns] if all(found) else []
        usual = self._usual(field, names)
        if field == "target" and (parts := self._parts_of_target(names, bool(usual))):
            return parts
        if field == "input" and not usual:
            return [name for name in self._free(names) if plain(name) == INSTRUCTION]
        return [name for name in usual if plain(name) == field] or usual

    def fits(self, names: list[str]) -> bool:
        return all(self.candidates(field, names) for field in self.required)

    def evidence(self, names: list[str]) -> int:
        """Returns how many fields these names match. A column that the user called by name counts twice."""
        return sum(
            2 * any(not each.isdigit() for each in given) if (given := self.named(field, names)) else 1
            for field in _USUAL_NAMES
            if self.candidates(field, names)
        )

    def passed_over(self, names: list[str]) -> Iterator[str]:
        """Yields a notice for each column that could have been meant but is not read."""
        for field, used in self.match(names).items():
            rivals = [] if self.named(field) or len(used) > 1 else self._usual(field, names)
            if field == "input" and not self.named("context") and not self.named("input"):
                rivals += [name for name in names if plain(name) == INSTRUCTION]
            option = self.option(f"{field}_column")
            for rival in (name for name in rivals if name not in used):
                yield f"the {field} is {used[0]!r}, and {rival!r} is not read. Choose with {option}."

    def match(self, names: list[str]) -> dict[str, list[str]]:
        """Returns each field's columns, or raises an error if one is ambiguous or missing."""
        matched = {}
        for field in ("input", "context") if self.targets == "ignored" else ("input", "target", "context"):
            found, given = self.candidates(field, names), self.named(field, names)
            option = self.option(f"{field}_column")
            is_in_parts = field == "target" and not given and found == self._parts_of_target(names, False)
            if len(found) > (len(set(map(plain, found))) if is_in_parts else max(1, len(given))):
                if twins := [name for name in found if list(map(plain, found)).count(plain(name)) > 1]:
                    raise InvalidInput(f"two columns are called {twins[0]!r}: rename one")
                raise InvalidInput(
                    f"the {field} could be {' or '.join(map(repr, found))}: choose with {option}"
                )
            if found:
                matched[field] = found
            elif field in self.required or given:
                present = shorten(", ".join(map(repr, names)), 200)
                advice = "which also takes a position such as 2, or a path such as data.text"
                if field == "target" and self.answers.schema:
                    fields = shorten(", ".join(self.answers.schema["properties"]), 200)
                    advice = f"or have a column for each of {fields}"
                raise MissingColumn(
                    f"no column for the {field} among {present}: name it with {option}, {advice}"
                )
        if both := set(matched["input"]) & set(matched.get("target", ())):
            raise InvalidInput(f"{both.pop()!r} cannot be both the input and the target")
        return matched

    def _usual(self, field: str, names: Sequence[str]) -> list[str]:
        usual = [name for name in self._free(names) if plain(name) in _USUAL_NAMES[field]]
        return [
            name
            for name in usual
            if field == "target" or self.named("target") or not self.answers.field_path(name)
        ]

    def _parts_of_target(self, names: Sequence[str], has_rival: bool) -> list[str]:
        """Returns the columns of an object's fields or a set's labels, unless one column holds them all."""
        if self.answers.schema:
            paths = {name: path for name in self._free(names) if (path := self.answers.field_path(name))}
            rivals = [name for name in self._usual("target", names) if name not in paths] if has_rival else []
            is_whole = {path[0] for path in paths.values()} == self.answers.schema["properties"].keys()
            return list(paths) if not rivals or (is_whole and "target" not in map(plain, rivals)) else []
        if self.answers.type_name != "set" or has_rival:
            return []
        labels = set(map(plain, self.answers.choices))
        parts = [name for name in self._free(names) if plain(name) in labels]
        return parts if set(map(plain, parts)) == labels else []

    def _free(self, names: Sequence[str]) -> list[str]:
        """Returns the columns that the user gave for no field."""
        given = [each for field in _USUAL_NAMES for each in self.named(field, names)]
        taken = {name for each in given for name in _columns_called(each, names)}
        return [name for name in names if name not in taken]


def _columns_called(given: str, names: Sequence[str]) -> list[str]:
    if called := [name for name in names if plain(name) == plain(given)]:
        return called
    return [names[int(given) - 1]] if _POSITION.fullmatch(given) and 0 < int(given) <= len(names) else []


def _simplified(schema: Any) -> dict[str, Any]:
    from textual_bayes.task.answers.schema import simplified  # `--help` must not wait for it.

    try:
        return simplified(schema)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInput(f"schema: {error}") from None


def _path_in(node: Mapping[str, Any], column: str) -> tuple[str, ...]:
    for form in node.get("anyOf", [node]):
        properties = form.get("properties", {})
        if column in properties:
            return (column,)
        head, _, rest = column.partition(".")
        for name, inner in properties.items():
            if _squeezed(name) == _squeezed(column):
                return (name,)
            if rest and _squeezed(name) == _squeezed(head) and (path := _path_in(inner, rest)):
                return name, *path
    return ()


@lru_cache(4096)
def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def split_choices(given: list[str] | None) -> list[str] | None:
    """Returns the choices that a user typed. Within one text, quotes keep a comma in its choice."""
    if not given or len(given) > 1:
        return given
    try:
        return next(csv.reader(given, skipinitialspace=True, strict=True))
    except csv.Error:  # Its quotes are a part of the choices.
        return given[0].split(",")


def is_usual(name: str) -> bool:
    return any(plain(name) in names for names in _USUAL_NAMES.values())


def plain(name: str) -> str:
    """Returns the name with its case and spacing normalised, for comparison."""
    return " ".join(name.split()).casefold()
