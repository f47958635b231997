"""What the stores hand out: snapshots, never live rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from textual_bayes.calibration.attempts import CheckedRow
from textual_bayes.calibration.decider import Calibration
from textual_bayes.calibration.learned import LearnedDecider, Search
from textual_bayes.evaluation.report import Method
from textual_bayes.models.budgets import Payer
from textual_bayes.models.embedding import EmbeddingInfo
from textual_bayes.sampler.prior import PromptStyle
from textual_bayes.sampler.state import Prompt
from textual_bayes.schemas.config import CalibrationOptions, JobConfig
from textual_bayes.schemas.evaluations import EvaluationOptions
from textual_bayes.schemas.jobs import Refit
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.schemas.runs import Estimate, Status
from textual_bayes.surrogate.interface import SurrogateInfo
from textual_bayes.task.definition import Example, ReplyFormat

Kind = Literal["job", "evaluation", "calibration", "labelling"]
ID_PREFIXES: dict[Kind, str] = {"job": "job", "evaluation": "eval", "calibration": "cal", "labelling": "lab"}
PROMISES = ("max_error", "max_miss", "alpha")


class Unit(NamedTuple):
    """A unit is work that one worker holds at a time. `part` is a chain, or the first of some questions."""

    job_id: str
    stage: str
    part: int


@dataclass(frozen=True)
class Plan:
    """A plan holds what a job can settle only by asking its models. It is made once, for all chains."""

    surrogate: SurrogateInfo | None
    """The surrogate, if the job needs one."""
    prompt_style: PromptStyle
    max_prompt_tokens: int
    beta: float
    initial_prompts: dict[str, Prompt]
    plain: dict[str, str] | None = None
    """The prompts that a learned decider is measured against: the user's own, or else a draw."""
    embedding: EmbeddingInfo | None = None
    logprobs: bool = False
    """Whether the hosted answering model gives log-probabilities."""
    own_format: ReplyFormat | None = None
    lessons: str = ""
    """What the critic learned from the shown rows. It is part of every request to a hosted prior."""
    demonstrations: int = 0
    refused: tuple[int, ...] = ()
    """The shown and scored rows that the answering model turns down, and that the chains leave out."""
    asked: tuple[int, ...] = ()
    """The rows that candidates answer first. A refit chooses them, so that stored replies serve again."""

    @classmethod
    def of(cls, posterior: PosteriorDocument) -> "Plan":
        return cls(
            posterior.surrogate,
            posterior.prompt_style,
            posterior.max_prompt_tokens,
            posterior.beta,
            {},
            own_format=posterior.own_format,
            lessons=posterior.lessons,
            demonstrations=posterior.demonstration_count,
        )


@dataclass(frozen=True)
class StoredDecider:
    decider: LearnedDecider
    checked: Calibration | None = None
    """What cross-validation found. It has a curve only if this run learned the decider."""
    search: Search | None = None
    checked_rows: tuple[CheckedRow, ...] | None = None
    """What cross-validation made of each row that the decider was learned from."""


class JobVersion(NamedTuple):
    """A version holds all that can change about a succeeded job's answers."""

    id: str
    calibration_id: str | None = None
    alarm: str | None = None


@dataclass(frozen=True)
class StoredJob:
    """This is a stored run of any kind. A follow-up has a copy of its job's `config` and `plan`."""

    id: str
    kind: Kind
    status: Status
    config: JobConfig
    plan: Plan | None
    payer: Payer | None
    owner: str | None = None
    """The job that a follow-up belongs to."""
    options: EvaluationOptions | None = None
    ensembles: dict[Method, list[dict[str, str]]] | None = None
    calibration_id: str | None = None
    calibration: Calibration | None = None
    alarm: str | None = None
    estimate: Estimate | None = None
    parent: str | None = None
    against: JobVersion | None = None
    """The job that the run is compared with."""
    refit: Refit | None = None
    corrections: tuple[int, ...] | None = None
    """The rows that were picked, relabelled or outdated by an alarm, and so can never certify."""

    @property
    def has_users_labels(self) -> bool:
        """Says whether the user labelled the calibration's claims. Fresh answers cannot reuse such labels."""
        guarantee = self.calibration.guarantee if self.calibration else None
        return guarantee is not None and guarantee.labelled_by == "user"

    @property
    def calibration_options(self) -> CalibrationOptions:
        """Returns the options with the bound or guarantee in force, which a recalibration may change."""
        options, current = self.config.calibration, self.calibration
        if current and current.guarantee:
            guarantee = current.guarantee
            return options.model_copy(
                update={"alpha": guarantee.alpha, "required_fraction": guarantee.required_fraction}
            )
        if current is None or current.rows < current.rows_needed:
            return options
        promises = current.promises
        in_force = {
            "max_error": promises.bound and promises.bound.max_error,
            "max_miss": {label: miss.max_miss for label, miss in current.misses.items()} or None,
            "delta": promises.delta if promises else options.delta,
        }
        return options.model_copy(update=in_force)


@dataclass(frozen=True)
class Draft:
    """A draft is a run that has been checked and has its defaults, but is not stored yet."""

    config: JobConfig
    examples: Sequence[Example] = ()
    units: Sequence[tuple[str, int, int]] = ()
    """The phase, part and size of each unit of its work, in the order of the phases."""
    inexact_reason: str | None = None
    estimate: Estimate | None = None
    payer: Payer | None = None
    idempotency_key: str | None = None
    request_digest: str | None = None

    kind: Kind = "job"
    owner: str | None = None
    plan: Plan | None = None
    calibration_id: str | None = None
    """The job's calibration, for an evaluation to test or a labelling to use."""
    options: EvaluationOptions | None = None
    warnings: Sequence[str] = ()
    decider: StoredDecider | None = None
    """A decider that the run keeps as it is."""
    inherited: Sequence[str] = ()
    """The promises, among `PROMISES`, that the run takes over from its job without being asked to."""
    stage: str | None = None
    """A phase without units that the run starts in, and that a request ends."""
    parent: str | None = None
    against: JobVersion | None = None
    refit: Refit | None = None
    corrections: tuple[int, ...] | None = None
