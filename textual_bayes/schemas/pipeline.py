"""A job's stages, as users send them."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from textual_bayes.schemas.options import NamedModel
from textual_bayes.stages import EXAMPLE_FIELDS, STAGE_NAME, Stage
from textual_bayes.text import shorten
from textual_bayes.validation import FilledText, StrictModel

MOST_STAGES = 16
MOST_PLACEHOLDERS = 20
"""In one template. Each can stand for a whole input."""

Instruction = Annotated[FilledText, Field(max_length=20_000)]


class StageSpec(StrictModel):
    name: Annotated[str, Field(pattern=f"^{STAGE_NAME}$")]
    constraints: Instruction | None = None
    """What a good prompt for this stage says."""
    initial_prompt: Instruction | None = None
    fixed: bool = False
    """Keep `initial_prompt` as it is."""
    input: Instruction | None = None
    """Its user message, which can name `{input}`, `{context}` and earlier stages."""
    model: NamedModel | None = None
    """`models.answer`, unless given."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name in EXAMPLE_FIELDS:
            raise ValueError(f"a stage cannot be called {self.name!r}, which is a field of the examples")
        if self.fixed and self.initial_prompt is None:
            raise ValueError(f"the stage {self.name!r} is fixed, so it needs an initial_prompt")
        if not self.fixed and self.constraints is None:
            raise ValueError(f"the stage {self.name!r} needs constraints, unless it is fixed")
        return self

    @property
    def stage(self) -> Stage:
        return Stage(self.name, self.input)


def _check_order(specs: Sequence[StageSpec]) -> Sequence[StageSpec]:
    stages, names = [spec.stage for spec in specs], [spec.name for spec in specs]
    for index, stage in enumerate(stages):
        if stage.name in names[:index]:
            raise ValueError(f"two stages are called {stage.name!r}")
        if len(stage.reads) > MOST_PLACEHOLDERS:
            raise ValueError(f"the input of {stage.name!r} has more than {MOST_PLACEHOLDERS} placeholders")
        for name in stage.reads:
            if name not in (*EXAMPLE_FIELDS, *names[:index]):
                raise ValueError(f"the input of {stage.name!r} names {_unusable(shorten(name, 60), names)}")
    if all(spec.fixed for spec in specs):
        raise ValueError("every stage is fixed, which leaves no prompt to sample")
    return specs


def _unusable(name: str, stages: Sequence[str]) -> str:
    if name in stages:
        return f"{{{name}}}, which has not run yet"
    return f"{{{name}}}, which is no stage (write {{{{{name}}}}} for the text itself)"


Stages = Annotated[list[StageSpec], Field(min_length=1, max_length=MOST_STAGES), AfterValidator(_check_order)]
