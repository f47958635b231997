"""Simulated cascades, on a population whose every row is known, so that a rule's true rates are too.

The fallback is good on average, but errs most on the inputs that the first model finds hard. So a bound that
was shown for it on all inputs would not hold for those that it gets.
"""

from dataclasses import dataclass, replace

import numpy as np

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.bound import Outcomes
from textual_bayes.calibration.cascade import choose_handoff
from textual_bayes.calibration.committee import Goal
from textual_bayes.calibration.decider import Bound, Cascade, Promises
from textual_bayes.calibration.fitting import calibrate, uncalibrated
from textual_bayes.ensemble.polling import Rule

SIZE, FIT_ROWS, CERTIFY_ROWS = 20_000, 150, 300
LABELS, WATCHED = ("usual", "rare"), 1
PROMISES = {
    "`max_error` 0.1": Promises(Bound(0.1, 0.05)),
    "`max_miss` 0.1": Promises(None, {"rare": Bound(0.1, 0.05)}),
    "Both": Promises(Bound(0.1, 0.05), {"rare": Bound(0.1, 0.05)}),
}


@dataclass(frozen=True)
class Answers:
    """These are one model's answers to every row."""

    scores: np.ndarray
    given: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, random, labels, errors, vanity):
        """Returns answers that are wrong with the given chances, which their scores understate."""
        return cls(1 - errors * (1 - vanity), labels ^ (random.random(SIZE) < errors), labels)

    @property
    def wrong(self):
        return self.given != self.labels

    @property
    def rivals(self):
        return (1 - self.scores) * (self.given != WATCHED)

    def outcomes(self, rows, watched):
        holds = self.labels[rows] == WATCHED
        rivals, missed = (
            each[:, None][:, :watched] for each in (self.rivals[rows], holds & self.wrong[rows])
        )
        holders = [holds.sum()] * watched
        return Outcomes(
            self.scores[rows], self.wrong[rows], len(rows), rivals, missed, holders, range(len(rows))
        )

    def attempt(self, row):
        answer, score = LABELS[self.given[row]], self.scores[row]
        chances = {label: score if label == answer else 1 - score for label in LABELS}
        return Attempt(answer=answer, correct=not self.wrong[row], learned_score=score, chances=chances)

    def passes(self, calibration, handoff=0.0):
        least = 2 if calibration.threshold is None else max(calibration.threshold, handoff)
        most = calibration.misses["rare"].threshold if calibration.misses else 1
        return (self.scores >= least) & (self.rivals <= most)


@dataclass(frozen=True)
class Rates:
    coverage: float
    handed: float
    is_broken: bool


def population(fallback_errors=lambda hardness, luck: 0.45 * hardness**2 * luck, vanity=0.3):
    random = np.random.default_rng(0)
    labels, hardness, luck = (random.random(SIZE) < 0.4).astype(int), *random.random((2, SIZE))
    first = Answers.of(random, labels, 0.5 * hardness**1.5, vanity)
    return first, Answers.of(random, labels, fallback_errors(hardness, luck), vanity)


def simulate(first, second, promises, seed):
    """Returns the true rates of one job. With no `second`, it has no fallback."""
    fit, certify = np.split(
        np.random.default_rng(seed).integers(SIZE, size=FIT_ROWS + CERTIFY_ROWS), [FIT_ROWS]
    )
    attempts, like, search = list(map(first.attempt, certify)), None, None
    if second:
        planned = (each.outcomes(fit, len(promises.misses)) for each in (first, second))
        handoff, search, _ = choose_handoff(*planned, Goal(1, promises=promises, certify_rows=CERTIFY_ROWS))
        like = replace(uncalibrated(0, Rule(), None), cascade=Cascade(handoff))
        attempts = [
            replace(each, fallback=second.attempt(row)) for each, row in zip(attempts, certify, strict=True)
        ]
    calibration = calibrate(
        attempts, Rule(), promises, [(LABELS[each],) for each in first.labels[certify]], like, search
    )

    kept = first.passes(calibration, calibration.cascade.handoff if second else 0.0)
    taken = ~kept & second.passes(calibration) if second else np.zeros(SIZE, dtype=bool)
    answered, wrong = kept | taken, (kept & first.wrong) | (taken & (second or first).wrong)
    broken = [wrong[first.labels == WATCHED].mean() > each.max_error for each in promises.misses.values()]
    broken += [wrong.sum() > promises.bound.max_error * answered.sum()] if promises.bound else []
    # What the certify rows were counted as must be what this rule does with them.
    assert calibration.coverage == answered[certify].mean()
    return Rates(answered.mean(), 1 - kept.mean(), any(broken))
