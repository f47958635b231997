"""What users send to start or change a job."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from textual_bayes.ensemble.normalise import normalise
from textual_bayes.sampler.state import PRIOR_MOVES
from textual_bayes.schemas.examples import Examples, Label
from textual_bayes.schemas.options import (
    MOST_STEPS,
    Budget,
    CalibrationOptions,
    ModelRoles,
    SamplerOptions,
    VotingOptions,
)
from textual_bayes.task import AnswerType, Task
from textual_bayes.validation import FilledText, StrictModel

ID = re.compile(r"(job|eval|cal)_[0-9a-f]{24}")

Instruction = Annotated[FilledText, Field(max_length=20_000)]
Reference = Annotated[FilledText, Field(max_length=100)]
"""An id, or a job's name."""


def _check_name(name: str) -> str:
    if "/" in name or not name.isprintable() or name != name.strip() or not name.strip("."):
        raise ValueError("must be printable, without a slash or spaces at its ends, and not only dots")
    if ID.fullmatch(name):
        raise ValueError("must not look like an id")
    return name


Name = Annotated[Reference, AfterValidator(_check_name)]


class JobConfig(StrictModel):
    """A job without its examples."""

    name: Name | None = None
    promote: bool = True
    """Whether the job takes its name when it succeeds."""
    objective: Literal["labels", "prior"] = "labels"
    """`prior` samples from the constraints alone. Any examples then only calibrate."""
    constraints: Instruction
    """What a good prompt says, in free text."""
    initial_prompt: Instruction | None = None
    choices: Annotated[list[Label], Field(min_length=2, max_length=500)] | None = None
    answer_type: AnswerType | None = None
    """`choice` with `choices`, `number` if every target is one, and otherwise `text`."""
    models: ModelRoles = Field(default_factory=ModelRoles)
    sampler: SamplerOptions = Field(default_factory=SamplerOptions)
    voting: VotingOptions = Field(default_factory=VotingOptions)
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
    examples: Examples = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        if self.objective == "labels" and not self.examples:
            raise ValueError('examples: at least one is required, unless the objective is "prior"')
        used = {
            move
            for move, weight in [*self.sampler.moves.items(), *self.sampler.warmup_moves.items()]
            if weight
        }
        if self.objective == "prior" and (critical := sorted(used - set(PRIOR_MOVES))):
            raise ValueError(
                f"sampler.moves: {critical[0]} needs feedback, which the prior objective has none of"
            )
        return self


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
