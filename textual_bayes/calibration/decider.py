"""A stored calibration, and the decider that uses it to turn votes into a confidence or an abstention."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from textual_bayes.ensemble.polling import Poll, Rule
from textual_bayes.ensemble.voting import Group, Standings, tally_fields, winners
from textual_bayes.models.chat import Setup, Usage
from textual_bayes.task.answers.choice import Scale
from textual_bayes.task.answers.structured import ABSENT, Cell, Structured

FEWEST_ROWS = 20

DeciderName = Literal["learned", "agreement"]
TierName = Literal["answer", "fallback"]


@dataclass(frozen=True)
class Curve:
    """A curve maps a score to the probability of being right, by straight lines between its points."""

    agreement: tuple[float, ...]
    """The scores. Without a learned decider, an answer's score is its agreement."""
    confidence: tuple[float, ...]

    def __call__(self, agreement: float) -> float:
        return float(np.interp(agreement, self.agreement, self.confidence))


@dataclass(frozen=True)
class Bound:
    """A bound says that, with probability 1 - `delta`, at most `max_error` of the answers given are wrong."""

    max_error: float
    delta: float

    @property
    def fewest_rows(self) -> int:
        """Returns the fewest rows that can show the bound, which they do only if none is an error."""
        return max(1, math.ceil(math.log(self.delta) / math.log1p(-self.max_error) - 1e-9))

    def __str__(self) -> str:
        return f"{100 * self.max_error:g}% error at {100 * (1 - self.delta):g}% confidence"


@dataclass(frozen=True)
class Promises:
    """Promises are all the bounds that a calibration is asked to certify. They hold together."""

    bound: Bound | None = None
    misses: Mapping[str, Bound] = field(default_factory=dict)
    """For some labels, a bound on the share of their inputs that is answered with another label."""

    def __bool__(self) -> bool:
        return bool(self.bound or self.misses)

    def provable(self, rows: int, holders: Mapping[str, int]) -> "Promises":
        """Returns those that so many rows can show, given how many of them hold each label."""
        misses = {
            label: each for label, each in self.misses.items() if holders.get(label, 0) >= each.fewest_rows
        }
        return Promises(
            None if shortfall(rows, self.bound) else self.bound, misses if rows >= FEWEST_ROWS else {}
        )

    @property
    def delta(self) -> float:
        return (self.bound or next(iter(self.misses.values()))).delta

    def __str__(self) -> str:
        parts = [f"{100 * self.bound.max_error:g}% error"] if self.bound else []
        parts += [f"{100 * each.max_error:g}% of {label!r} missed" for label, each in self.misses.items()]
        return f"{' and '.join(parts)} at {100 * (1 - self.delta):g}% confidence"


@dataclass(frozen=True)
class MissBound:
    """With probability 1 - `delta`, at most `max_miss` of a label's inputs are answered with another."""

    max_miss: float
    delta: float
    threshold: float
    """Any other answer is an abstention where the decider gives this label a higher probability."""


@dataclass(frozen=True)
class FieldCalibration:
    """This is the calibration of one field of an object, or of one label of a set."""

    accuracy: float
    curve: Curve
    threshold: float | None = None
    """The least score from which the field is answered under the bound. Null lets nothing pass."""
    coverage: float | None = None
    pooled: bool = False
    """Whether it is too seldom present to be certified alone, and shares a promise with the like."""


@dataclass(frozen=True)
class FieldScore:
    """This is the value that a poll gives to one field. A score of 0 says that nothing speaks for it."""

    value: Any
    score: float
    is_absent: bool = False
    correct: bool | None = None
    is_expected: bool | None = None
    """Whether the row's target has a value for the field."""

    @property
    def is_at_stake(self) -> bool:
        return not (self.is_absent and self.correct)


@dataclass(frozen=True)
class FieldAnswer:
    value: Any
    """The field's value, which is null if it is absent. For a label, whether it applies."""
    confidence: float
    """The probability that `value` is right, if the prediction is `calibrated`, or else its raw score."""
    abstain: bool


@dataclass(frozen=True)
class Performance:
    accuracy: float
    recall: dict[str, float]
    """For each choice that the rows hold, the share of its rows that was answered rightly."""


@dataclass(frozen=True)
class Gains:
    """Gains set a job beside simpler ways to answer, on rows that each was not fitted to."""

    rows: int
    served: Performance
    plain: Performance
    """One call under the user's own prompt, or under a draw from the prior if they gave none."""
    embedding: Performance | None
    """A classifier of the inputs, with no language model. It needs choices."""
    margin: float
    """Half the width of the 95% interval of the gain in accuracy over `plain`."""


@dataclass(frozen=True)
class CommitteeSummary:
    members: int
    calls: float
    """The mean number of members that were asked about a row."""
    demonstrations: int
    """The number of labelled rows that the members show to the model, and so that the job holds."""
    log_probabilities: bool
    embedding: str | None


@dataclass(frozen=True)
class Tier:
    """A tier is one of a cascade's two models, with what it did on the calibration's rows."""

    role: TierName
    model: str
    asked: float
    """The share of all inputs that are put to it."""
    answered: float
    """The share of all inputs that get its answer, and are not abstentions."""
    error: float | None
    """The share of those answers that were wrong, or null if it gave none."""
    thousand_predictions: Usage
    """Its part of what a thousand of the job's predictions use."""


@dataclass(frozen=True)
class Cascade:
    """A cascade sends the inputs that the first model would abstain on to a fallback model."""

    handoff: float = 0.0
    """The first model's least score for an answer, if that is above the calibration's threshold."""
    curve: Curve | None = None
    """The confidence of the fallback model's answers."""
    alone: float | None = None
    """The least score from which the first model keeps `max_error` by itself. Null if there is none."""
    tiers: tuple[Tier, ...] = ()
    fallback_only: Usage | None = None
    """What a thousand predictions would use if the fallback model got every input, and the first none."""


@dataclass(frozen=True)
class Conditions:
    """Conditions are the models, parameters and kind of input under which some answers were given."""

    setups: tuple[Setup, ...] = ()
    has_context: bool | None = None
    """Whether every input had a context, if that is known."""

    @classmethod
    def of_all(cls, several: Iterable["Conditions | None"]) -> "Conditions":
        known = [each for each in several if each]
        setups = dict.fromkeys(setup for each in known for setup in each.setups)
        return cls(tuple(setups), all(each.has_context for each in known) if known else None)


class Lapse(NamedTuple):
    """A lapse is a reason why a calibration does not speak for one prediction."""

    code: str
    """The prediction's `abstain_reason`, if the calibration makes a promise."""
    warning: str


_CALLERS_RULE = Lapse(
    "unsure", "not calibrated, because `samples` changes the rule that the calibration was made under"
)

Labeller = Literal["user", "judge"]


@dataclass(frozen=True)
class Guarantee:
    """A guarantee is what a filter on the claims of long answers promises."""

    alpha: float
    required_fraction: float
    labelled_by: Labeller

    def __str__(self) -> str:
        share = "all" if self.required_fraction == 1 else f"at least {100 * self.required_fraction:g}% of"
        standard = (
            "correct" if self.labelled_by == "user" else "correct according to the judge, which may be wrong"
        )
        return (
            f"For inputs like the calibration's, with probability {100 * (1 - self.alpha):g}% or more, "
            f"{share} the kept claims are {standard}."
        )


@dataclass(frozen=True, kw_only=True)
class Calibration:
    calibrated: bool
    summary: str
    rule: Rule
    rows: int
    """The number of rows that were answered and graded."""
    rows_needed: int
    """The fewest rows that can give what was asked for."""
    ungraded: int = 0
    failed: int = 0
    accuracy: float | None = None
    curve: Curve | None = None
    bound: Bound | None = None
    guarantee: Guarantee | None = None
    """The promise for long answers, which have no curve or bound."""
    threshold: float | None = None
    """The least score that is answered, or the score that a claim must exceed. Null lets nothing pass."""
    coverage: float | None = None
    """The share of the rows, or of their claims, that passes the threshold."""
    models: tuple[str, ...] = ()
    """The answering model, as its provider reported it."""
    misses: dict[str, MissBound] = field(default_factory=dict)
    committee: CommitteeSummary | None = None
    """The learned decider whose scores this calibrates. Null if it calibrates agreement."""
    gains: Gains | None = None
    warnings: tuple[str, ...] = ()
    conditions: Conditions | None = None
    """How the calibration's rows were answered. It holds only for predictions that are made likewise."""
    fields: dict[str, FieldCalibration] = field(default_factory=dict)
    cascade: Cascade | None = None
    """For a job with a fallback model. `accuracy`, `coverage` and the promises are then of both together."""

    @property
    def promises(self) -> Promises:
        return Promises(
            self.bound, {label: Bound(each.max_miss, each.delta) for label, each in self.misses.items()}
        )

    def changes(self, now: Conditions) -> Iterator[Lapse]:
        """Yields each way in which answers are now given otherwise than when the calibration was made."""
        for setup in now.setups:
            own = [each for each in self._setups if each.role == setup.role]
            models = sorted({each.model for each in own if each.model})
            if setup.model and models and setup.model not in models:
                whose = "" if setup.role == "answer" else f" as {setup.role}"
                change = f"calibrated for {', '.join(models)}, but {setup.model} answered{whose}"
                yield Lapse("model_changed", f"{change}: recalibrate the job")
            sent = sorted({each.parameters for each in own if each.parameters})
            if setup.parameters and sent and setup.parameters not in sent:
                change = f"calibrated with {sent[0]} for {setup.role}, but {setup.parameters} could be sent"
                yield Lapse("model_changed", f"{change}: recalibrate the job")
        if self.conditions and self.conditions.has_context and now.has_context is False:
            yield Lapse("no_context", "calibrated only on inputs that have a context, but this one has none")

    def with_renamed(self, earlier_names: Mapping[str, str]) -> "Calibration":
        """Returns the calibration, which now also knows its models by the new names that they were given."""
        then, renamed = self.conditions or Conditions(), earlier_names.items()
        more = [Setup(each.role, new) for new, old in renamed for each in self._setups if each.model == old]
        return replace(self, conditions=replace(then, setups=(*then.setups, *more))) if more else self

    @property
    def _setups(self) -> list[Setup]:
        return [
            *(self.conditions.setups if self.conditions else ()),
            *(Setup("answer", each) for each in self.models),
        ]

    def curve_of(self, tier: TierName) -> Curve | None:
        return self.curve if tier == "answer" else self.cascade.curve if self.cascade else None

    def abstains(self, evidence: "Evidence") -> bool:
        if not (self.bound or self.misses):
            return False
        handoff = self.cascade.handoff if self.cascade and evidence.answered_by == "answer" else 0.0
        return (
            self.threshold is None
            or evidence.score < max(self.threshold, handoff)
            or any(
                evidence.answer != label and evidence.chances.get(label, 0) > miss.threshold
                for label, miss in self.misses.items()
            )
        )


def rows_needed(bound: Bound | None) -> int:
    return max(FEWEST_ROWS, bound.fewest_rows if bound else 0)


def shortfall(rows: int, bound: Bound | None) -> str | None:
    """Returns a message that says what so few rows cannot give, or None if they are enough."""
    needs = [f"a calibrated confidence needs {FEWEST_ROWS}"] if rows < FEWEST_ROWS else []
    if bound and rows < rows_needed(bound):
        needs.append(f"a bound of {bound} needs {rows_needed(bound):,} without an error")
    return f"{rows:,} calibration rows are too few: {', and '.join(needs)}" if needs else None


def miss_shortfalls(holders: Mapping[str, int], promises: Promises) -> list[str]:
    """Returns a message for each label that too few calibration rows hold."""
    return [
        f"{holders.get(label, 0):,} calibration rows with the label {label!r} are too few: "
        f"a max_miss of {100 * bound.max_error:g}% needs {bound.fewest_rows:,}"
        for label, bound in promises.misses.items()
        if holders.get(label, 0) < bound.fewest_rows
    ]


@dataclass(frozen=True)
class Evidence:
    """Evidence is all that a decider knows about one answer to one question."""

    answer: str | None
    agreement: float
    rule: Rule
    learned_score: float | None = None
    """The probability that a learned decider gives the answer, if one weighed it."""
    chances: Mapping[str, float] = field(default_factory=dict)
    """Each choice's probability under the learned decider, or else its share of the votes."""
    leads: bool = True
    """Whether no other answer is ahead. Only an answer that a caller brought can fail to lead."""
    is_whole: bool = True
    """Whether every call succeeded, the judge's included."""
    has_quorum: bool = True
    """Whether at least half of the voters replied."""
    is_unanswerable: bool = False
    lapse: str | None = None
    """Why the job's learned decider could not weigh the poll, as a sentence."""
    conditions: Conditions = Conditions()
    support: float | None = None
    """A plain vote's score, where that is not agreement: see `with_fields` and `near`."""
    fields: Mapping[str, FieldScore] = field(default_factory=dict)
    near: Sequence[str] = ()
    """On a scale, the targets for which the answer is right. All their votes support it."""
    answered_by: TierName = "answer"

    @classmethod
    def of(cls, poll: Poll, rule: Rule, group: Group | None) -> "Evidence":
        task, shares = poll.meanings.task, {each.answer: each.share for each in poll.groups}
        evidence = cls(
            group.answer if group else None,
            group.share if group else 0.0,
            rule,
            chances={choice: shares.get(choice, 0.0) for choice in task.choices},
            leads=group == poll.leader,
            is_whole=not poll.faults,
            has_quorum=len(poll.replies) >= len(poll.failures),
            is_unanswerable=task.answer_type.is_unanswerable(group.answer if group else None),
        )
        if isinstance(answer_type := task.answer_type, Structured):
            evidence = evidence.with_fields(answer_type, tally_fields(poll.replies, answer_type))
        elif isinstance(answer_type, Scale) and answer_type.tolerance and group:
            near = answer_type.near(group.answer)
            evidence = replace(
                evidence, near=near, support=min(1.0, sum(shares.get(each, 0) for each in near))
            )
        return evidence

    def with_fields(self, answer_type: Structured, standings: Standings) -> "Evidence":
        """Returns the evidence with a score for each field. Their product is the answer's support."""
        fields, leading = score_fields(answer_type, standings, self.answer), winners(standings)
        given = answer_type.cells(self.answer).items()
        leads = all(name in leading and leading[name].key == cell.key for name, cell in given)
        return replace(
            self, fields=fields, support=math.prod(each.score for each in fields.values()), leads=leads
        )

    @property
    def score(self) -> float:
        return next(each for each in (self.learned_score, self.support, self.agreement) if each is not None)


def score_fields(answer_type: Structured, standings: Standings, answer: str | None) -> dict[str, FieldScore]:
    """Returns the score of each value of an answer. With no whole answer, the leading values are scored."""
    cells: Mapping[str, Cell] = answer_type.cells(answer) or winners(standings)
    fields = dict.fromkeys(answer_type.names, FieldScore(None, 0.0))
    for name, cell in cells.items():
        score = sum(chance for other, chance in standings[name] if other.key == cell.key)
        fields[name] = FieldScore(cell.value, score, cell.key == ABSENT)
    return fields


@dataclass(frozen=True)
class Decision:
    answer: str | None
    confidence: float
    calibrated: bool
    abstain_reason: str | None
    bound: Bound | None = None
    """The bound that covers this decision, if one does."""
    probabilities: dict[str, float] | None = None
    fields: dict[str, FieldAnswer] | None = None

    @property
    def abstain(self) -> bool:
        return self.abstain_reason is not None


def decide(calibration: Calibration | None, evidence: Evidence) -> Decision:
    """Returns the confidence and any abstention. Serving, evaluation and `Sampler` all decide here."""
    lapse = next(lapses(calibration, evidence), None)
    answer, reason = evidence.answer, _reason_to_abstain(calibration, evidence, lapse)
    fields = _decide_fields(calibration, evidence, lapse)
    curve = calibration.curve_of(evidence.answered_by) if calibration else None
    if lapse or not (calibration and curve and evidence.leads):
        return Decision(answer, evidence.agreement, False, reason, None, None, fields)
    if answer is None:
        return Decision(None, evidence.agreement, True, reason, calibration.bound, None, fields)
    confidence = curve(evidence.score)
    if fields and calibration.fields:  # An answer is no likelier to be right than any of its fields.
        confidence = min(confidence, *(each.confidence for each in fields.values()))
    is_choice = answer in evidence.chances and len(evidence.chances) > 1
    probabilities = _sharing(evidence.chances, evidence.near or [answer], confidence) if is_choice else None
    return Decision(answer, confidence, True, reason, calibration.bound, probabilities, fields)


def escalates(calibration: Calibration | None, evidence: Evidence) -> bool:
    """Says whether the first model's evidence sends an input on to a fallback model.

    It does if the first would abstain, unless a promise would make the fallback's answer an abstention too.
    """
    lapse = next(lapses(calibration, evidence), None)
    if calibration and calibration.promises and (lapse or calibration.threshold is None):
        return False
    return _reason_to_abstain(calibration, evidence, lapse) is not None


def _decide_fields(
    calibration: Calibration | None, evidence: Evidence, lapse: Lapse | None
) -> dict[str, FieldAnswer] | None:
    """Returns each field's confidence and abstention, which do not depend on those of the whole answer."""
    known = calibration.fields if calibration else {}
    is_bounded = bool(calibration and calibration.bound)
    is_withheld = not evidence.has_quorum or (is_bounded and lapse not in (None, _CALLERS_RULE))
    fields = {}
    for name, given in evidence.fields.items():
        own = known.get(name)
        is_unsure = is_bounded and (own is None or own.threshold is None or given.score < own.threshold)
        confidence = (
            own.curve(given.score) if own and given.score and evidence.leads and not lapse else given.score
        )
        fields[name] = FieldAnswer(
            deepcopy(given.value), confidence, is_withheld or is_unsure or not given.score
        )
    return fields or None


def lapses(calibration: Calibration | None, evidence: Evidence) -> Iterator[Lapse]:
    """Yields each reason why the calibration does not apply. This is the one check of that."""
    if calibration is None:
        return
    is_plain_vote = evidence.learned_score is None and not evidence.lapse
    if calibration.calibrated and (
        calibration.rule != evidence.rule or (calibration.committee and is_plain_vote)
    ):
        yield _CALLERS_RULE
    if calibration.calibrated and not evidence.is_whole:
        yield Lapse("calls_failed", f"not calibrated, because {evidence.lapse or 'not every call succeeded'}")
    elif evidence.lapse:
        yield Lapse("model_changed", f"not calibrated, because {evidence.lapse}")
    yield from calibration.changes(evidence.conditions)


def _reason_to_abstain(
    calibration: Calibration | None, evidence: Evidence, lapse: Lapse | None
) -> str | None:
    if evidence.answer is None:
        return "unreadable"
    if evidence.is_unanswerable:
        return "unanswerable"
    if not evidence.has_quorum:
        return "calls_failed"
    # A promise fails closed, unless the caller chose to do without it.
    if lapse and lapse is not _CALLERS_RULE and calibration and calibration.promises:
        return lapse.code
    return "unsure" if not evidence.leads or (calibration and calibration.abstains(evidence)) else None


def _sharing(chances: Mapping[str, float], right: Sequence[str], confidence: float) -> dict[str, float]:
    """Returns probabilities in which the `right` choices share the confidence, and the others the rest."""
    weights = {choice: chance + 1e-12 for choice, chance in chances.items()}
    inside = sum(weights[choice] for choice in right)
    outside = sum(weight for choice, weight in weights.items() if choice not in right)
    if not outside:
        return {choice: weight / inside for choice, weight in weights.items()}
    return {
        choice: weight / inside * confidence if choice in right else weight * (1 - confidence) / outside
        for choice, weight in weights.items()
    }
