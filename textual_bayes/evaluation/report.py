"""The figures of a finished evaluation, as they are stored and served."""

from dataclasses import dataclass, field
from typing import Literal

Method = Literal[
    "posterior",
    "served",
    "fixed",
    "cot",
    "paraphrase",
    "system_message",
    "textgrad",
    "prior",
    "rewrites",
    "best",
    "against",
]
Variant = Literal["test", "calibration", "no_context", "random_context"]


@dataclass(frozen=True)
class Figure:
    """A figure is a value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Bin:
    """A bin is one point of a reliability diagram."""

    rows: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Reliability:
    ece: Figure | None
    """The expected calibration error. For free text that a judge grouped and graded, the paper's SECE."""
    ece_floor: float
    """The ECE that a perfect calibration would show on these rows."""
    brier: Figure | None
    bins: list[Bin]


@dataclass(frozen=True)
class RiskPoint:
    coverage: float
    risk: float


@dataclass(frozen=True)
class Cost:
    """A cost is the mean for one test row, including its grading."""

    calls: Figure | None
    tokens: Figure | None
    usd: Figure | None


@dataclass(frozen=True, kw_only=True)
class FieldReport:
    """These are the figures of one field of an object, or one label of a set."""

    accuracy: Figure | None
    auc: Figure | None
    precision: Figure | None
    """The share of the values given, other than "absent", that is right."""
    recall: Figure | None
    """The share of the targets' values, other than "absent", that is given rightly."""
    coverage: Figure | None
    """For `served` under a bound, the share of rows in which the field does not abstain."""
    answered_error: Figure | None
    """The error among those, without the rows in which it is rightly absent."""


@dataclass(frozen=True, kw_only=True)
class MethodReport:
    rows: int
    ungraded: int
    ungrouped: int
    failed: int
    accuracy: Figure | None
    auc: Figure | None
    """The area under the ROC curve of the method's score, for telling right answers from wrong ones."""
    raw: Reliability | None
    calibrated: Reliability | None
    brier_gap: Figure | None
    """The method's calibrated Brier score minus the posterior's, on the same rows."""
    risk_coverage: list[RiskPoint]
    mean_risk: Figure | None
    coverage: Figure | None
    """The share of rows that is answered under the job's `max_error`."""
    answered_error: Figure | None
    unanswerable_auc: dict[Variant, Figure | None]
    cost: Cost
    fields: dict[str, FieldReport] = field(default_factory=dict)


@dataclass(frozen=True)
class FactualityPoint:
    target: float
    """The factuality that the filter aims for, which is 1 - alpha."""
    factuality: Figure
    """The share of answers whose kept claims are correct."""
    removed: Figure
    """The share of an answer's claims that is dropped."""


@dataclass(frozen=True)
class Showing:
    """A showing is how one of two jobs did on the rows that both answered."""

    accuracy: Figure
    """The share of the rows whose answer is right, whether or not the job would abstain."""
    coverage: Figure
    """The share of the rows on which it does not abstain."""
    answered_error: Figure | None
    calls: float
    """The mean number of calls for a row, or 0 if they were not counted."""
    usd: float
    """The mean cost of a row, or 0 if it is not known."""


@dataclass(frozen=True)
class Comparison:
    """A comparison sets a job against another, row by row. A gain is the job's figure less the other's."""

    against: str
    rows: int
    own: Showing
    other: Showing
    accuracy_gain: Figure
    coverage_gain: Figure | None
    """Null unless both jobs abstain under the same bound, and neither seems to break it."""
    verdict: Literal["better", "worse", "unclear"]
    """It is `worse` if either interval lies below 0, and otherwise `better` if either lies above it."""
    summary: str


@dataclass(frozen=True)
class Report:
    methods: dict[Method, MethodReport]
    cross_fitted: bool
    """Whether each fold of the rows was calibrated on the others, as no calibration rows were given."""
    notes: list[str]
    factuality: dict[Method, list[FactualityPoint]] = field(default_factory=dict)
    """Each method's factuality curve, which takes the place of `methods` for long answers."""
    comparison: Comparison | None = None
    """`served` beside the job that the evaluation was run `against`, on rows that neither learned from."""
