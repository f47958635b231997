"""The bodies of the routes that list a job's stored predictions and its own rows."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from textual_bayes.common.validation import StrictModel
from textual_bayes.schemas.runs import ResponseModel
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Task

Target = str | list[str] | dict[str, Any]
PREDICTION_ID = r"^pred_[0-9a-f]{24}$"
MOST_DRAWN = 1000


class StoredPrediction(ResponseModel):
    id: str
    created_at: datetime
    input: str
    context: str | None
    answer: str | None
    confidence: float
    calibrated: bool
    abstain: bool
    abstain_reason: str | None
    answered_by: str
    target: Target | None
    """The right answer as feedback gave it, or null if there has been none."""
    correct: bool | None
    """Whether feedback showed the answer to be right. Null without feedback, or if it could not be graded."""
    audit: bool
    """Whether it has been drawn for the audit, which is a random sample of the job's traffic."""


class AuditRequest(StrictModel):
    size: Annotated[int, Field(ge=1, le=MOST_DRAWN)] = 50
    """How many predictions should be waiting for feedback. Those that already wait count."""


class Audit(ResponseModel):
    """An audit is a random sample of a job's stored predictions, which can certify once it has feedback."""

    items: list[StoredPrediction]
    """The predictions that wait for feedback, in the order in which they were drawn."""
    audited: int
    """The predictions that count so far: those that were drawn before the first one that waits."""


class LabelledRow(ResponseModel):
    """A labelled row of a job, with the answer of a fit that did not see it."""

    row: int
    input: str
    context: str | None
    target: Target | None
    role: str
    """One of `shown`, `scored`, `fit` or `certify`."""
    answer: str | None = None
    confidence: float | None = None
    abstain: bool | None = None
    """Null, like the answer, its confidence and `correct`, if the job never answered the row."""
    correct: bool | None = None
    suspect: bool = False
    """Whether the label is probably wrong. A certify row is never suspect."""
    suspicion: float | None = None
    """The estimated chance that the label is wrong, or null if it was not checked."""
    suggestion: str | None = None
    """For a suspect row, the likeliest other label."""


def by_suspicion(rows: Iterable[LabelledRow]) -> list[LabelledRow]:
    """Returns the rows with the labels that look most wrong first."""
    return sorted(rows, key=lambda row: -(row.suspicion or 0))


def target_text(target: Target | None) -> str:
    return (
        target
        if isinstance(target, str)
        else ""
        if target is None
        else json.dumps(target, ensure_ascii=False)
    )


def as_target(targets: Sequence[str] | None, task: Task) -> Target | None:
    """Returns stored targets in the form in which a user sends them."""
    if not targets:
        return None
    if isinstance(task.answer_type, Structured):
        value: Target = json.loads(targets[0])
        return value
    return targets[0] if len(targets) == 1 else list(targets)
