"""What users send."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from textual_bayes.ensemble.normalise import as_number, normalise
from textual_bayes.ensemble.reading import find_choice
from textual_bayes.schemas.options import (
    MOST_STEPS,
    Budget,
    CalibrationOptions,
    ModelRoles,
    SamplerOptions,
    Seed,
)
from textual_bayes.task import AnswerType, Task
from textual_bayes.text import shorten
from textual_bayes.validation import FilledText, StrictModel, Text, locate

JOB_ID = re.compile(r"job_[0-9a-f]{24}")

MOST_EXAMPLES = 20_000
MOST_ANSWERS = 200

Input = Annotated[FilledText, Field(max_length=1_000_000)]
Context = Annotated[Text, Field(max_length=1_000_000)]
Instruction = Annotated[FilledText, Field(max_length=20_000)]


def _spell_number(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_name(name: str) -> str:
    if "/" in name or not name.isprintable() or name != name.strip() or not name.strip("."):
        raise ValueError("must be printable, without a slash or spaces at its ends, and not only dots")
    if JOB_ID.fullmatch(name):
        raise ValueError("must not look like a job's id")
    return name


Label = Annotated[
    FilledText, Field(max_length=10_000), BeforeValidator(_spell_number), AfterValidator(str.strip)
]
Targets = Annotated[
    list[Label],
    Field(min_length=1, max_length=200, fail_fast=True),
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
]
Name = Annotated[FilledText, Field(max_length=100), AfterValidator(_check_name)]


class ExampleSpec(StrictModel):
    input: Input
    context: Context | None = None
    target: Targets
    """The right answer, or a list of accepted ones."""


class JobConfig(StrictModel):
    """A job without its examples."""

    name: Name | None = None
    promote: bool = True
    """Whether the job takes its name when it succeeds."""
    objective: Literal["labels"] = "labels"
    constraints: Instruction
    """What a good prompt says, in free text."""
    initial_prompt: Instruction | None = None
    choices: Annotated[list[Label], Field(min_length=2, max_length=500)] | None = None
    answer_type: AnswerType | None = None
    """`choice` with `choices`, `number` if every target is one, and otherwise `text`."""
    models: ModelRoles = Field(default_factory=ModelRoles)
    sampler: SamplerOptions = Field(default_factory=SamplerOptions)
    calibration: CalibrationOptions = Field(default_factory=CalibrationOptions)
    budget: Budget = Field(default_factory=Budget)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.answer_type is not None and (self.answer_type == "choice") != bool(self.choices):
            raise ValueError("answer_type: 'choice' goes with choices, and the other types without")
        seen: dict[str, str] = {}
        for choice in self.choices or ():
            key = normalise(choice, "choice")
            if key in seen:
                raise ValueError(f"choices: {seen[key]!r} and {choice!r} cannot be told apart in a reply")
            seen[key] = choice
        return self

    @property
    def task(self) -> Task:
        return Task(self.answer_type or "text", tuple(self.choices or ()))


class JobSpec(JobConfig):
    examples: Annotated[list[ExampleSpec], Field(min_length=1, max_length=MOST_EXAMPLES, fail_fast=True)]

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        for index, example in enumerate(self.examples):
            # A target given twice would have its probability counted twice.
            example.target = list(dict.fromkeys(self._canonical(target, index) for target in example.target))
        return self

    def _canonical(self, target: str, index: int) -> str:
        if self.choices:
            if choice := find_choice(target, self.choices):
                return choice
            fault = f"is not one of the choices ({shorten(', '.join(self.choices), 200)})"
        elif self.answer_type == "number" and as_number(target) is None:
            fault = "is not a number"
        else:
            return target
        raise ValueError(f"{locate(['examples', index, 'target'])}: {shorten(target, 80)!r} {fault}")


class ResumeRequest(StrictModel):
    budget: Budget | None = None
    """Replaces the job's budget. What was already spent counts against it."""


class ExtendRequest(StrictModel):
    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)]
    """How many more steps each chain takes."""
    name: Name | None = None
    """The first job's name, unless given."""
    promote: bool = True
    budget: Budget | None = None
    """For the new steps alone. The first job's, unless given."""


class PredictRequest(StrictModel):
    job: Annotated[FilledText, Field(max_length=100)]
    """An id or a name."""
    input: Input
    context: Context | None = None
    samples: Annotated[int, Field(ge=1, le=MOST_ANSWERS)] | None = None
    """How many answers to draw: 10, unless given."""
    seed: Seed | None = None
    """Makes the draws repeatable, as far as the answering model allows."""
