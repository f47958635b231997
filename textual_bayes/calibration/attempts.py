"""An ensemble's attempt at a labelled row: all that calibration and evaluation need to know of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from textual_bayes.calibration.decider import (
    Calibration,
    Conditions,
    Evidence,
    FieldScore,
    TierName,
    escalates,
)
from textual_bayes.ensemble.polling import Poll, Rule
from textual_bayes.models.chat import Usage
from textual_bayes.task.answers.base import AnswerType
from textual_bayes.task.answers.structured import ABSENT, Structured


@dataclass(frozen=True)
class Claim:
    text: str
    score: float
    """The number of alternative answers that support the claim, less the number that contradict it."""
    correct: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    answer: str | None = None
    agreement: float = 0.0
    correct: bool | None = None
    """Whether the answer is right. Null if it was not graded."""
    answers: tuple[str | None, ...] = ()
    """The answer in each reply."""
    probabilities: tuple[dict[str, float], ...] = ()
    ungrouped: bool = False
    claims: tuple[Claim, ...] = ()
    """The claims of a long answer, as the judge labelled them."""
    troubles: tuple[str, ...] = ()
    """What the judge failed to do with those claims."""
    error: str | None = None
    """Why the model refused this row."""
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    learned_score: float | None = None
    """The probability that a learned decider gave the answer."""
    chances: dict[str, float] = field(default_factory=dict)
    """That decider's probability for each label that has a `max_miss`, or in cross-validation for all."""
    withheld: bool = False
    """Whether the answer is an abstention under any threshold, as when it says "unanswerable"."""
    conditions: Conditions | None = None
    support: float | None = None
    """A plain vote's score, for an answer that has fields or a tolerance."""
    fields: dict[str, FieldScore] = field(default_factory=dict)
    answered_by: TierName = "answer"
    fallback: "Attempt | None" = None
    """The fallback model's attempt at the same row, if both were asked so as to calibrate a cascade."""

    @staticmethod
    def of(poll: Poll, evidence: Evidence, watched: Collection[str] = ()) -> "Attempt":
        """Returns the attempt that a poll amounts to, which is not graded yet."""
        return Attempt(
            answer=evidence.answer,
            agreement=evidence.agreement,
            answers=tuple(reply.answer for reply in poll.replies),
            probabilities=tuple(reply.probabilities for reply in poll.replies if reply.probabilities),
            ungrouped=poll.ungrouped,
            learned_score=evidence.learned_score,
            chances={label: evidence.chances[label] for label in watched},
            withheld=evidence.is_unanswerable or evidence.lapse is not None,
            conditions=evidence.conditions,
            support=evidence.support,
            fields=dict(evidence.fields),
            answered_by=evidence.answered_by,
        )

    def with_graded_fields(self, answer_type: AnswerType, targets: Sequence[str]) -> "Attempt":
        if not isinstance(answer_type, Structured):
            return self
        fields = {}
        for name, wanted in answer_type.cells(targets[0]).items():
            given = self.fields.get(name, FieldScore(None, 0.0))
            cell = answer_type.cell(name, given.value) if given.score else None
            correct = cell is not None and cell.key == wanted.key
            fields[name] = replace(given, correct=correct, is_expected=wanted.key != ABSENT)
        return replace(self, fields=fields)

    @property
    def score(self) -> float:
        return next(each for each in (self.learned_score, self.support, self.agreement) if each is not None)

    def evidence(self, rule: Rule) -> Evidence:
        """Returns the attempt as a decider's evidence. Only polls without a failed call are stored."""
        return Evidence(
            self.answer,
            self.agreement,
            rule,
            self.learned_score,
            is_unanswerable=self.withheld,
            chances=self.chances,
            conditions=self.conditions or Conditions(),
            support=self.support,
            fields=self.fields,
            answered_by=self.answered_by,
        )

    def as_served(self, calibration: Calibration | None) -> Self:
        """Returns the attempt of the model whose answer a cascade gives under this calibration."""
        second = self.fallback
        if not (second and calibration and second.answer is not None):
            return self
        is_escalated = escalates(calibration, self.evidence(calibration.rule))
        return replace(self, **vars(second)) if is_escalated else self


@dataclass(frozen=True)
class CheckedRow:
    """A checked row is what a decider makes of one of its own rows, when it is fitted without that row."""

    row: int
    attempt: Attempt | None = None
    """Null if the row taught only the classifier, and was never put to the committee."""
    suspicion: float | None = None
    """The estimated chance that the row's label is wrong."""
    suggestion: str | None = None
    """The likeliest label among the others."""
