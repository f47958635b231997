"""The optional fields of the routes' bodies, for type checkers and editors. `docs/api.md` explains them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from textual_bayes.calibration.decider import DeciderName
from textual_bayes.evaluation.report import Method
from textual_bayes.schemas.jobs import Job
from textual_bayes.task.answers import AnswerTypeName

Section = Mapping[str, Any]
AnyValue = str | Collection[str] | Mapping[str, Any] | BaseModel
"""A target or an answer of any type."""


class JobFields(TypedDict, total=False):
    name: str | None
    promote: bool
    objective: Literal["labels", "prior", "claims"]
    prompt: str | None
    initial_prompt: str | None
    pipeline: Sequence[Section] | None
    choices: Sequence[str] | None
    answer_type: AnswerTypeName | None
    schema: Section | type[BaseModel] | None
    ordered: bool
    tolerance: int
    structured_output: bool | None
    unanswerable: str | None
    decider: DeciderName | None
    demonstrations: int | None
    models: Section
    sampler: Section
    voting: Section
    calibration: Section
    budget: Section


class ExtendFields(TypedDict, total=False):
    name: str | None
    promote: bool
    budget: Section | None


class RefitFields(ExtendFields, total=False):
    feedback: bool
    teach_only: bool
    models: Section


class AskingFields(TypedDict, total=False):
    samples: int | None
    seed: int | None
    store: bool
    timeout_seconds: float | None


class EvaluationFields(TypedDict, total=False):
    against: str | Job | None
    methods: Sequence[Method] | None
    samples: int | None
    baseline_prompt: str | None
    unanswerable: bool
    max_error: float | None
    seed: int
    budget: Section


class GuaranteeFields(TypedDict, total=False):
    alpha: float | None
    required_fraction: float | None
    promote: bool


class RecalibrateFields(GuaranteeFields, total=False):
    feedback: bool
    max_error: float | None
    max_miss: Mapping[str, float] | None
    delta: float | None
    budget: Section


class ClaimsFields(TypedDict, total=False):
    context: str | None
    answer: str | None
    seed: int | None
    timeout_seconds: float | None


class ScoreClaimsFields(ClaimsFields, total=False):
    judge: bool
    target: str | Sequence[str] | None


class FilterFields(ClaimsFields, total=False):
    rewrite: bool
