"""Which of a file's columns are the input, the context and the target."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from textual_bayes.errors import InvalidInput
from textual_bayes.text import shorten

_USUAL_NAMES = {
    "input": ("input", "question", "text", "prompt"),
    "context": ("context", "passage"),
    "target": ("target", "answer", "label", "output"),
}


class MissingColumn(InvalidInput):
    pass


@dataclass(frozen=True)
class Columns:
    """The names that the user gave. The usual ones stand in for the rest."""

    input: str | None = None
    context: str | None = None
    target: str | None = None
    targets: Literal["required", "optional", "ignored"] = "required"

    @property
    def required(self) -> tuple[str, ...]:
        return ("input", "target") if self.targets == "required" else ("input",)

    def for_job(self, config: Mapping[str, Any]) -> "Columns":
        """Long answers need no targets."""
        is_long = config.get("objective") == "claims" or config.get("answer_type") == "long"
        return replace(self, targets="optional") if is_long else self

    def candidates(self, field: str, names: Iterable[str]) -> list[str]:
        taken = {_plain(name) for name in (self.input, self.context, self.target) if name}
        given = getattr(self, field)
        wanted = [_plain(given)] if given else [name for name in _USUAL_NAMES[field] if name not in taken]
        found = [name for name in names if _plain(name) in wanted]
        return [name for name in found if _plain(name) == field] or found

    def fits(self, names: list[str]) -> bool:
        return all(self.candidates(field, names) for field in self.required)

    def match(self, names: list[str]) -> dict[str, str]:
        """The column of each field."""
        matched = {}
        for field in ("input", "context") if self.targets == "ignored" else ("input", "target", "context"):
            found = self.candidates(field, names)
            if len(found) > 1:
                choices = " or ".join(map(repr, found))
                raise InvalidInput(f"the {field} could be {choices}: choose with --{field}-column")
            if found:
                matched[field] = found[0]
            elif field in self.required or getattr(self, field):
                present = shorten(", ".join(map(repr, names)), 200)
                raise MissingColumn(
                    f"no column for the {field} among {present}: name it with --{field}-column"
                )
        return matched


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()
