"""The requests that start, extend or refit a job, and the responses that describe it and its chains."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from textual_bayes.calibration.decider import Calibration
from textual_bayes.common.validation import StrictModel
from textual_bayes.evaluation.report import Comparison
from textual_bayes.models.budgets import Budget
from textual_bayes.sampler.diagnostics import Diagnostics
from textual_bayes.sampler.state import FEEDBACK_MOVES, PRIOR_MOVES, Record
from textual_bayes.schemas.config import MOST_STEPS, JobConfig, ModelRoles, Name
from textual_bayes.schemas.examples import Examples
from textual_bayes.schemas.runs import ResponseModel, Run

NO_MODEL = "none"
"""What a flag or a form says, for a refit to do without a fallback or a judge."""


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
        if self.has_hosted_prior and (others := sorted(used - set(PRIOR_MOVES))):
            raise ValueError(
                f"sampler.moves: {others[0]} needs token probabilities, which a hosted models.prior does not "
                "give: use redraw or audition"
            )
        return self


class ExtendRequest(StrictModel):
    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)]
    """How many more steps each chain takes."""
    name: Name | None = None
    """The first job's name, unless given."""
    promote: bool | None = None
    """Whether the new job takes its name. By default it may if the name is new or the first job holds it."""
    budget: Budget | None = None
    """The budget for the new steps alone. By default it is the same as the first job's."""


class RefitRequest(StrictModel):
    feedback: bool = False
    """Whether to add the job's stored predictions that have feedback."""
    examples: Examples = Field(default_factory=list)
    """More labelled rows. One that repeats a question of the job gives it a new label."""
    teach_only: bool = False
    """Whether the `examples` were picked, as abstentions are. They then teach, and never certify a bound."""
    models: ModelRoles = Field(default_factory=ModelRoles)
    """The models to replace. A role that is left out keeps the first job's model."""
    name: Name | None = None
    """The first job's name, unless given."""
    promote: bool | None = None
    """Whether the new job takes its name. By default it does, unless it does worse or falls short."""
    budget: Budget | None = None
    """The budget for the refit alone. By default it is the same as the first job's."""


class Refit(ResponseModel):
    """This says what a refit added to its parent, what it took over, and how it compares."""

    teaching_rows: int
    """The new rows that the job learns from."""
    certifying_rows: int
    """The new rows that calibrate it."""
    relabelled_rows: int
    """The parent's rows that were given another label."""
    after_alarm: bool = False
    """Whether the parent's bound looked broken, so that only new rows calibrate the refit."""
    kept_samples: bool
    """Whether it has its parent's prompts, and ran no chains of its own."""
    kept_replies: int = 0
    """The stored replies of candidates that it did not have to ask for again."""
    comparison: Comparison | None = None
    """The job beside the one that was live. Null until it has succeeded, or if they cannot be compared."""
    summary: str | None = None
    """What the comparison showed, or why there is none."""
    is_held_back: bool = False
    """Whether that keeps it from taking the name unasked."""
    live_fault: str | None = None
    """Why the live job can no longer answer as it was calibrated. It then has no claim to its name."""


class Job(Run):
    name: str | None
    exact: bool
    """Whether the kept steps leave the stated posterior unchanged. It says nothing of convergence."""
    inexact_reason: str | None
    diagnostics: Diagnostics | None
    calibration: Calibration | None
    """The calibration that predictions use."""
    beta: float | None
    surrogate: str | None
    config: dict[str, Any]
    """The job as it was posted, with the defaults and without the examples."""
    parent: str | None
    """The job that this one extends or refits."""
    refit: Refit | None = None
    demonstrations: int = 0
    """The labelled rows that each sampled prompt shows. If there are any, the job's export holds them too."""
    warnings: list[str] = Field(default_factory=list)


class Sample(ResponseModel):
    chain: int
    step: int
    prompts: dict[str, str]
    log_likelihood: float
    """The log-likelihood of the training rows, before it is multiplied by `beta`."""
    length: int
    """The length of the prompts, in tokens."""
    demonstrations: list[int] = Field(default_factory=list)
    """The rows that are shown after the prompt, in order."""


class Step(Sample):
    """A step is a chain's state after a move, with a record of how it got there."""

    warmup: bool
    record: Record
