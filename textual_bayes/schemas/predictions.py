"""The bodies of the routes for predictions and for feedback on them."""

from typing import Annotated, Any

from pydantic import Field

from textual_bayes.calibration.decider import Bound, FieldAnswer, TierName
from textual_bayes.common.validation import StrictModel
from textual_bayes.ensemble.voting import Group, Uncertainty
from textual_bayes.evaluation.report import Figure, Reliability
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.config import Reference, Samples, Seed, Timeout
from textual_bayes.schemas.examples import AnyAnswer, AnyTarget, QuestionSpec
from textual_bayes.schemas.runs import ResponseModel

MOST_INPUTS = 100


class PredictOptions(StrictModel):
    job: Reference
    samples: Samples | None = None
    """The exact number of answers to draw, instead of following the job's `voting`."""
    seed: Seed | None = None
    """A seed that makes the draws repeatable, as far as the answering model allows."""
    store: bool = True
    """Whether the server may keep the input and the answer, for feedback."""
    timeout_seconds: Timeout | None = None
    """How long each prediction may take, if that is shorter than the server allows."""


class PredictRequest(PredictOptions, QuestionSpec):
    pass


class ScoreAnswerRequest(PredictRequest):
    answer: AnyAnswer
    """An answer that the caller already has."""


class BatchRequest(PredictOptions):
    inputs: Annotated[list[QuestionSpec], Field(min_length=1, max_length=MOST_INPUTS, fail_fast=True)]


class AnswerCounts(ResponseModel):
    used: int
    failed: int
    """The calls that failed after all retries. They do not count against agreement."""
    unreadable: int
    """The replies, among those used, that held no answer. They count against agreement."""


class Prediction(ResponseModel):
    id: str
    job: str
    answer: str | None
    confidence: float
    """The probability that the answer is right, if `calibrated`. Otherwise it equals `agreement`."""
    calibrated: bool
    agreement: float
    """The answer's share of the votes, or of the averaged probability."""
    abstain: bool
    bound: Bound | None
    alternatives: list[Group]
    uncertainty: Uncertainty
    samples: AnswerCounts
    usage: dict[str, Usage]
    parameters: dict[str, dict[str, Any]]
    warnings: list[str]
    abstain_reason: str | None = None
    """One of `unsure`, `unreadable`, `unanswerable`, `calls_failed`, `model_changed` or `no_context`."""
    probabilities: dict[str, float] | None = None
    """Each choice's probability, if there are choices and the prediction is `calibrated`."""
    value: dict[str, Any] | list[str] | None = None
    """For an object or a set, the answer as JSON."""
    fields: dict[str, FieldAnswer] | None = None
    """For an object, each top-level property, and for a set each label."""
    expected_value: float | None = None
    """For a scale, the mean under `probabilities`, or else under the votes. Words count from 1."""
    answered_by: TierName = "answer"
    """The role of the model whose answer this is, even if the prediction abstains."""


class Failure(ResponseModel):
    error: str
    code: str
    """The name of the matching exception in `textual_bayes.errors`."""
    retry_after: float | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    """The seconds after which asking again may work, if the provider said."""


class Batch(ResponseModel):
    items: list[Prediction | Failure]
    """A prediction or a failure for each input, in order."""


class FeedbackRequest(StrictModel):
    prediction: Reference
    """A prediction's id."""
    target: AnyTarget
    """The right answer, or a list of accepted ones. For a set, the whole list of right labels."""


class Feedback(ResponseModel):
    prediction: str
    job: str
    correct: bool | None
    """Whether the prediction was right, or null if the judge's reply could not be read."""
    warnings: list[str]
    fields: dict[str, bool] | None = None
    """For an object or a set, whether each field was right."""


class LiveReport(ResponseModel):
    """A live report covers the stored predictions that were made under the job's current calibration."""

    job: str
    predictions: int
    abstained: int
    labelled: int
    """The number of recent predictions with graded feedback, from which the figures below are computed."""
    accuracy: Figure | None
    reliability: Reliability | None
    answered: int
    """The number of labelled predictions that were answered under an error bound."""
    answered_error: Figure | None
    warnings: list[str]
    audited: bool = False
    """Whether the figures are from the audit alone, which they are once 20 of its predictions count."""
