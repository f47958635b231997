"""What users send to start or change a job."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from textual_bayes.ensemble.normalise import normalise
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS
from textual_bayes.sampler.state import FEEDBACK_MOVES
from textual_bayes.schemas.examples import Examples, Label
from textual_bayes.schemas.options import (
    MOST_STEPS,
    Budget,
    CalibrationOptions,
    ModelRoles,
    ModelSpec,
    SamplerOptions,
    VotingOptions,
)
from textual_bayes.schemas.pipeline import Instruction, Stages, StageSpec
from textual_bayes.task import SYSTEM, AnswerType, Task
from textual_bayes.validation import FilledText, StrictModel

ID = re.compile(r"(job|eval|cal)_[0-9a-f]{24}")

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
    objective: Literal["labels", "prior", "claims"] = "labels"
    """`prior` needs no examples, and `claims`, for long answers, needs no targets."""
    constraints: Instruction | None = None
    """What a good prompt says, in free text."""
    initial_prompt: Instruction | None = None
    pipeline: Stages | None = None
    """For a system of several calls, in place of `constraints` and `initial_prompt`."""
    choices: Annotated[list[Label], Field(min_length=2, max_length=500)] | None = None
    answer_type: AnswerType | None = None
    """`choice` with `choices`, `number` if every target is one, and otherwise `text`."""
    models: ModelRoles = Field(default_factory=ModelRoles)
    sampler: SamplerOptions = Field(default_factory=SamplerOptions)
    voting: VotingOptions = Field(default_factory=VotingOptions)
    calibration: CalibrationOptions = Field(default_factory=CalibrationOptions)
    budget: Budget = Field(default_factory=Budget)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.pipeline is None and self.constraints is None:
            raise ValueError("constraints: Field required, unless there is a pipeline")
        if self.pipeline and (self.constraints or self.initial_prompt):
            raise ValueError("pipeline: give constraints and initial_prompt in its stages, and not beside it")
        if self.objective == "claims" and (self.choices or self.answer_type not in (None, "long")):
            raise ValueError("the claims objective is for long answers, without choices")
        if self.objective == "labels" and self.answer_type == "long":
            raise ValueError("answer_type: 'long' needs the objective claims or prior")
        if self.is_long and self.calibration.max_error:
            raise ValueError("calibration.max_error is for short answers: give calibration.alpha")
        if not self.is_long and self.calibration.guarantee != CalibrationOptions().guarantee:
            raise ValueError(
                "calibration.alpha and required_fraction are for long answers: give calibration.max_error"
            )
        return self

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
    def stages(self) -> list[StageSpec]:
        """A job with one prompt has one stage."""
        return self.pipeline or [
            StageSpec.model_construct(
                name=SYSTEM, constraints=self.constraints, initial_prompt=self.initial_prompt
            )
        ]

    @property
    def task(self) -> Task:
        return Task(
            self.answer_type or "text", tuple(self.choices or ()), tuple(each.stage for each in self.stages)
        )

    @property
    def is_long(self) -> bool:
        return self.answer_type == "long" or self.objective == "claims"

    @property
    def has_noisy_scores(self) -> bool:
        """Whether the same prompts can score differently twice."""
        options = self.sampler
        return options.likelihood in ANSWERING_LIKELIHOODS or bool(options.batch_size) or len(self.stages) > 1

    @property
    def draws(self) -> int:
        """The most answers to one question. A long answer comes on top of its alternatives."""
        return self.voting.samples + self.is_long

    @property
    def answer_model(self) -> ModelSpec:
        return self.stages[-1].model or self.models.answer

    @property
    def roles(self) -> dict[str, ModelSpec]:
        """The models that the job calls, by the names under which their usage is counted."""
        earlier = {stage_role(each.name): each.model or self.models.answer for each in self.stages[:-1]}
        judge = self.models.judge or (ModelSpec(name=self.models.critic.name) if self.is_long else None)
        return (
            earlier
            | {"answer": self.answer_model, "critic": self.models.critic}
            | ({"judge": judge} if judge else {})
        )

    def model_places(self, without: str = "") -> dict[str, ModelSpec]:
        """The same, by where each is written in the job."""
        own = {f"pipeline[{index}].model": each.model for index, each in enumerate(self.stages) if each.model}
        named = dict(self.models) | {"judge": self.roles.get("judge")}
        return own | {f"models.{role}": model for role, model in named.items() if model and role != without}


def stage_role(name: str) -> str:
    return f"stage:{name}"


class JobSpec(JobConfig):
    examples: Examples = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        if self.objective != "prior" and not self.examples:
            raise ValueError('examples: at least one is required, unless the objective is "prior"')
        if (
            self.objective == "claims"
            and self.sampler.model_dump(exclude_unset=True).get("likelihood", "graded") != "graded"
        ):
            raise ValueError("sampler.likelihood: the claims objective is always graded")
        if self.is_long and self.voting.model_dump(exclude_unset=True).get("early_stop"):
            raise ValueError("voting.early_stop: a long answer is always checked against every alternative")
        used = {
            move
            for move, weight in [*self.sampler.moves.items(), *self.sampler.warmup_moves.items()]
            if weight
        }
        if self.objective == "prior" and (critical := sorted(used & set(FEEDBACK_MOVES))):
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
    promote: bool | None = None
    """Unless given, it takes a new name, or one that the first job holds."""
    budget: Budget | None = None
    """For the new steps alone. The first job's, unless given."""
