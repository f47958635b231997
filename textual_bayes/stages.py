"""The stages of a system of several calls, and the templates that pass text between them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

EXAMPLE_FIELDS = ("input", "context")
STAGE_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,39}"

# Any other brace is text, so a template can hold JSON or LaTeX. `{{name}}` writes `{name}`.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|\{([^\W\d][\w-]*)\}")


@dataclass(frozen=True)
class Stage:
    name: str
    """Of the stage, of its prompt, and of its output."""
    template: str | None = None
    """Its user message. By default, the example's context and input."""

    @property
    def reads(self) -> list[str]:
        return [match[2] for match in _PLACEHOLDER.finditer(self.template or "") if match[2]]

    def render(self, values: Mapping[str, str]) -> str:
        """In one pass, so that braces in the values stay text."""
        return _PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], self.template or "")


def downstream(stages: Sequence[Stage], name: str) -> list[Stage]:
    """The stage `name`, and all that read its output, directly or through others."""
    reached: list[Stage] = []
    for stage in stages:
        if stage.name == name or any(each.name in stage.reads for each in reached):
            reached.append(stage)
    return reached
