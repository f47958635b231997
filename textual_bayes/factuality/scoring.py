"""Scoring an answer's claims: by the other answers of an ensemble, and by a judge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from textual_bayes.chat import ChatModel
from textual_bayes.ensemble.attempts import Attempt, Claim
from textual_bayes.ensemble.systems import Reply, Run, System
from textual_bayes.errors import require
from textual_bayes.factuality.judges import Check, Checker, SplitAnswer, split_claims
from textual_bayes.keys import Key
from textual_bayes.task import Example, Question

ROUGH_SPLIT = "the judge gave no usable list of claims, so the answer was split by sentence or cut short"
UNREAD_SUPPORT = "some of the judge's verdicts on alternatives could not be read, and gave no support"


@dataclass(frozen=True)
class ScoredAnswer:
    text: str
    claims: list[Claim]
    alternatives: list[str]
    troubles: list[str]
    """What the judge failed to do."""


@dataclass(frozen=True)
class ClaimScorer:
    system: System
    splitter: ChatModel
    checker: Checker

    def split(self, key: Key, question: Question, answer: str) -> SplitAnswer:
        return split_claims(self.splitter, key.fold("split"), [(question.input, answer)])[0]

    def score(
        self, key: Key, question: Question, runs: Sequence[Run], answer: str | None = None
    ) -> ScoredAnswer:
        """The first run gives the answer, unless one is given, and the others give its alternatives.

        A failed call is raised: with an alternative missing, the scores would mean something else.
        """
        replies = require(self.system.run(runs if answer is None else runs[1:]))
        texts = [reply.text for reply in replies]
        answer, *alternatives = texts if answer is None else (answer, *texts)
        split = self.split(key, question, answer)
        claims = split.claims
        verdicts = self.checker.check(
            key.fold("support"), [Check(question.input, claims, text) for text in alternatives]
        )
        scores = [round(sum(row[index] or 0 for row in verdicts), 4) for index in range(len(claims))]
        troubles = [ROUGH_SPLIT] * split.is_rough + [UNREAD_SUPPORT] * any(None in row for row in verdicts)
        return ScoredAnswer(answer, list(map(Claim, claims, scores)), alternatives, troubles)

    def label(self, key: Key, example: Example, claims: Sequence[Claim]) -> list[Claim]:
        """A claim is correct only if the judge plainly supports it. An unreadable verdict leaves None."""
        [verdicts] = self.checker.check(
            key.fold("verify"), [_verifying(example, [each.text for each in claims])]
        )
        return [
            replace(claim, correct=None if verdict is None else verdict > 0)
            for claim, verdict in zip(claims, verdicts, strict=True)
        ]

    def grade(self, key: Key, replies: Sequence[Reply], examples: Sequence[Example]) -> list[float]:
        """The `claims` objective: the mean verdict, moved to between 0 and 1. No claim earns nothing."""
        answers = [
            (example.question.input, reply.text) for example, reply in zip(examples, replies, strict=True)
        ]
        splits = split_claims(self.splitter, key.fold("split"), answers)
        checks = [_verifying(example, split.claims) for example, split in zip(examples, splits, strict=True)]
        return [
            fmean([0.0 if verdict is None else (verdict + 1) / 2 for verdict in verdicts] or [0.0])
            for verdicts in self.checker.check(key.fold("verify"), checks)
        ]


def _verifying(example: Example, claims: Sequence[str]) -> Check:
    evidence = "\n\n".join(filter(None, [example.question.context, *example.targets]))
    return Check(example.question.input, claims, evidence or None)


def describe_troubles(attempts: Sequence[Attempt]) -> list[str]:
    counts = Counter(trouble for attempt in attempts for trouble in attempt.troubles)
    notes = [f"For {count:,} answers, {trouble}." for trouble, count in counts.items()]
    if unlabelled := sum(claim.correct is None for attempt in attempts for claim in attempt.claims):
        notes.append(f"The judge's labels of {unlabelled:,} claims could not be read, and count as wrong.")
    labels = [claim.correct for attempt in attempts for claim in attempt.claims]
    if labels and all(labels):
        notes.append("The judge found no wrong claim, so it may be too lenient: check some labels yourself.")
    return notes
