"""The bodies that every kind of run shares, and the base of all replies."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from textual_bayes.common.validation import StrictModel
from textual_bayes.models.budgets import Budget
from textual_bayes.models.chat import Usage

T = TypeVar("T")
Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "budget_exhausted"]
ACTIVE: tuple[Status, ...] = ("queued", "running")


class ResponseModel(BaseModel):
    """A response ignores unknown fields, so that a client keeps working when the server adds some."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    def _repr_html_(self) -> str | None:
        from textual_bayes.display.notebook import to_html  # That module imports every kind of reply.

        return to_html(self)


class Page(ResponseModel, Generic[T]):
    items: list[T]
    next: str | None
    """The `cursor` of the next page, or null on the last one."""


class Progress(ResponseModel):
    """Progress counts the steps of all chains, warm-up included, and the questions put to an ensemble."""

    done: int
    total: int


class Estimate(ResponseModel):
    """An estimate's calls are an upper estimate, and its tokens a guess. Both are for hosted models."""

    calls: int
    tokens: int
    usd: float | None
    """The cost in US dollars, or null if a model has no price."""
    usage: dict[str, Usage]
    """The estimated usage of each model, by role."""
    warnings: list[str]
    phases: dict[str, Usage] = Field(default_factory=dict)
    """The same usage, by the phase that takes it."""
    surrogate_tokens: int = 0
    """The tokens that the surrogate will compute, apart from prefixes that it has cached."""
    seconds: int | None = None
    """A rough time, with the embedded model on two CPU cores unless a server stands in for it."""
    thousand_predictions: Usage | None = None
    """What a thousand of the job's predictions will usually ask of hosted models. Null for a follow-up."""


class Run(ResponseModel):
    """A run is work that the workers do: a job, an evaluation, a calibration or a labelling."""

    id: str
    status: Status
    stage: str | None
    """The phase that the run is in, or will be in when it is resumed."""
    progress: Progress
    error: str | None
    waiting: str | None
    """The transient error after which the run is waiting to retry."""
    budget: dict[str, int | float | None]
    estimate: Estimate | None
    """The estimate of the run's cost that was made at its start."""
    usage: dict[str, Usage]
    """What each model has used so far, by role."""
    parameters: dict[str, dict[str, Any]]
    """The parameters that were sent to each hosted model, by role, without any that it refused."""
    created_at: datetime
    finished_at: datetime | None

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE


class FollowUp(Run):
    """A follow-up is an evaluation, a calibration or a labelling, which belongs to a job."""

    job: str
    warnings: list[str]


class ResumeRequest(StrictModel):
    budget: Budget | None = None
    """A budget that replaces the run's. What was already spent counts against it."""
