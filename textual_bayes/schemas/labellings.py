"""The bodies of the routes that label many rows on the workers."""

from typing import Annotated

from pydantic import Field

from textual_bayes.calibration.decider import FieldAnswer
from textual_bayes.common.validation import StrictModel
from textual_bayes.models.budgets import Budget
from textual_bayes.schemas.config import Reference
from textual_bayes.schemas.runs import FollowUp, ResponseModel

MOST_ROWS = 10_000_000
PAGE_ROWS = 10_000


class LabellingRequest(StrictModel):
    job: Reference
    rows: Annotated[int, Field(ge=1, le=MOST_ROWS)]
    """How many rows will be sent. The work starts when the last has come."""
    row_bytes: Annotated[float, Field(ge=0, le=8_000_000)] = 400
    """The mean size of a row's input and context in UTF-8, for the estimate."""
    digest: Annotated[str, Field(pattern=r"^[ -~]{1,200}$")] | None = None
    """A hash of the rows. Asking again with the same one gives the earlier labelling, and not a new one."""
    budget: Budget = Budget()


class RowSpec(StrictModel):
    """A row that cannot be answered gets an error in its place, and does not spoil its page."""

    input: str | None = None
    context: str | None = None
    error: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """Why the sender could not read this row."""


class RowsRequest(StrictModel):
    first: Annotated[int, Field(ge=1, le=MOST_ROWS)]
    """The number of the page's first row, counting from 1. Rows that have come before are passed over."""
    rows: Annotated[list[RowSpec], Field(min_length=1, max_length=PAGE_ROWS, fail_fast=True)]


class RowLabel(ResponseModel):
    """A row's label holds its prediction's main fields, or else an `error`."""

    row: int
    answer: str | None = None
    confidence: float | None = None
    calibrated: bool = False
    abstain: bool = True
    """Whether the answer should not be used as it is. It is true for a row that has an error."""
    abstain_reason: str | None = None
    answered_by: str | None = None
    fields: dict[str, FieldAnswer] | None = None
    error: str | None = None


class LabelCounts(ResponseModel):
    answered: int
    by_fallback: int
    """How many of the answered rows the fallback model answered."""
    abstained: int
    errors: int


class Labelling(FollowUp):
    """A labelling answers many rows with one calibration of a job. Its progress counts rows."""

    digest: str | None
    received: int
    """How many of its rows the server has."""
    calibration: str | None
    """The id of the calibration that decides every row, even if the job is recalibrated meanwhile."""
    counts: LabelCounts | None
    """What became of the rows, once all are labelled."""
