"""What the server answers."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from textual_bayes.ensemble.calibration import Calibration
from textual_bayes.sampler.report import Diagnostics
from textual_bayes.sampler.state import Record
from textual_bayes.usage import Usage

T = TypeVar("T")

Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "budget_exhausted"]
ACTIVE: tuple[Status, ...] = ("queued", "running")


class Reply(BaseModel):
    """Unknown fields are ignored, so that a client outlives additions to the server."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    def _repr_html_(self) -> str | None:
        from textual_bayes.notebook import to_html  # It knows every kind of reply, so it comes after them.

        return to_html(self)


class Page(Reply, Generic[T]):
    items: list[T]
    next: str | None
    """Pass it as `cursor` for the next page."""


class Progress(Reply):
    """The steps of all chains, warm-up included, and the questions that are put to an ensemble."""

    done: int
    total: int


class Estimate(Reply):
    """Of hosted models only. Calls are an upper estimate, and tokens a guess."""

    calls: int
    tokens: int
    usd: float | None
    """Null if a model has no price."""
    usage: dict[str, Usage]
    """By role."""
    warnings: list[str]


class Background(Reply):
    """What is known of any work that the workers do."""

    id: str
    status: Status
    stage: str | None
    """What it is doing, or will do when it is resumed."""
    progress: Progress
    error: str | None
    waiting: str | None
    """The passing fault that it is waiting out."""
    budget: dict[str, int | float | None]
    estimate: Estimate | None
    """As it was made at the start."""
    usage: dict[str, Usage]
    """By role."""
    parameters: dict[str, dict[str, Any]]
    """By role: what was really sent to a hosted model, after any parameters that it refuses were dropped."""
    created_at: datetime
    finished_at: datetime | None

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE


class Job(Background):
    name: str | None
    exact: bool
    """Whether the kept steps leave the stated posterior unchanged. It says nothing of convergence."""
    inexact_reason: str | None
    diagnostics: Diagnostics | None
    calibration: Calibration | None
    """The one that predictions use."""
    beta: float | None
    surrogate: str | None
    config: dict[str, Any]
    """The job as it was posted, with the defaults and without the examples."""
    parent: str | None
    """The job that this one extends."""


class Sample(Reply):
    chain: int
    step: int
    prompts: dict[str, str]
    log_likelihood: float
    """Before tempering."""
    length: int
    """In tokens."""


class Step(Sample):
    """The chain's state after a step, and how it got there."""

    warmup: bool
    record: Record
