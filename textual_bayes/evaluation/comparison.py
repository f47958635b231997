"""Two jobs' answers to the same rows, compared pair by pair and summed up in words."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import Calibration, decide
from textual_bayes.common.text import percent
from textual_bayes.ensemble.polling import Rule
from textual_bayes.evaluation import metrics
from textual_bayes.evaluation.metrics import Floats
from textual_bayes.evaluation.report import Comparison, Figure, Showing
from textual_bayes.models.chat import Usage

SAME_COST = 0.05
"""Costs that differ by less than this share are called the same."""
_Z = 1.96


class Rival(NamedTuple):
    """A rival is what is known of one of the two jobs, apart from its answers."""

    id: str
    calibration: Calibration | None
    has_alarm: bool = False
    usual_cost: tuple[float, float] = (0.0, 0.0)
    """The calls and the dollars for a row, in case none of its answers took calls of its own."""


class _Side(NamedTuple):
    attempts: Sequence[Attempt]
    job: Rival


def compare(pairs: Iterable[tuple[Attempt, Attempt]], job: Rival, other: Rival) -> Comparison | None:
    """Returns the comparison of a job with another, from both attempts at each row, if any was graded.

    A refused row counts as wrong, since its caller gets no answer.
    """
    served = ((own.as_served(job.calibration), each.as_served(other.calibration)) for own, each in pairs)
    graded = [pair for pair in served if all(each.correct is not None or each.error for each in pair)]
    if not graded:
        return None
    ours, theirs = map(_Side, zip(*graded, strict=True), (job, other))
    (right, answered), (their_right, their_answered) = _marks(ours), _marks(theirs)
    showings = _showing(ours, right, answered), _showing(theirs, their_right, their_answered)
    broken = [each.id for each, shown in zip((job, other), showings, strict=True) if _is_broken(each, shown)]
    promises, their_promises = (
        each.calibration.promises if each.calibration else None for each in (job, other)
    )
    accuracy = paired_gain(right, their_right)
    # Under a looser bound, or one that it does not keep, a job answers more without being any better.
    is_alike = promises and promises == their_promises and not broken
    coverage = paired_gain(answered, their_answered) if is_alike else None
    gains = [accuracy, *filter(None, [coverage])]
    is_worse, is_better = any(each.high < 0 for each in gains), any(each.low > 0 for each in gains)
    comparison = Comparison(
        other.id,
        len(right),
        *showings,
        accuracy,
        coverage,
        "worse" if is_worse else "better" if is_better else "unclear",
        summary="",
    )
    return replace(comparison, summary=" ".join(_sentences(comparison, broken)))


def _is_broken(job: Rival, shown: Showing) -> bool:
    bound, error = job.calibration.bound if job.calibration else None, shown.answered_error
    return job.has_alarm or bool(bound and error and error.low > bound.max_error)


def paired_gain(own: Floats, other: Floats) -> Figure:
    """Returns the difference of two shares of the same rows, with the interval of Bonett and Price (2012).

    Unlike a resampled interval, it does not shrink to a point where the two agree on every row.
    """
    rows = len(own)
    wins, losses = ((float(each.sum()) + 1) / (rows + 2) for each in (own > other, own < other))
    centre = wins - losses
    margin = _Z * math.sqrt((wins + losses - centre**2) / (rows + 2))
    return Figure(float(own.mean() - other.mean()), max(-1.0, centre - margin), min(1.0, centre + margin))


def _marks(side: _Side) -> tuple[Floats, Floats]:
    """Returns whether each row's answer is right, and whether the job gives it."""
    calibration = side.job.calibration
    rule = calibration.rule if calibration else Rule(1, early_stop=False)
    answered = [not decide(calibration, each.evidence(rule)).abstain for each in side.attempts]
    return np.array([bool(each.correct) for each in side.attempts], float), np.array(answered, float)


def _showing(side: _Side, right: Floats, answered: Floats) -> Showing:
    everything = np.ones(len(right))
    accuracy, coverage = metrics.share(right, everything), metrics.share(answered, everything)
    assert accuracy is not None
    assert coverage is not None
    return Showing(accuracy, coverage, metrics.share(1 - right, answered), *_cost(side))


def _cost(side: _Side) -> tuple[float, float]:
    """Returns the calls and the dollars that a row takes in service."""
    cascade = side.job.calibration.cascade if side.job.calibration else None
    if cascade and any(each.fallback for each in side.attempts):  # To certify it, both models were asked.
        thousand = sum((tier.thousand_predictions for tier in cascade.tiers), Usage())
        return thousand.calls / 1000, thousand.usd / 1000
    # An answer from cross-validation took no calls of its own, and would make a job look free.
    counted = [each.usage for each in side.attempts if each.usage.calls]
    if not counted:
        return side.job.usual_cost
    return fmean(each.calls for each in counted), fmean(each.usd for each in counted)


def _sentences(comparison: Comparison, broken: Sequence[str]) -> Iterator[str]:
    own, other = comparison.own, comparison.other
    verdict = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
    yield (
        f"On the same {comparison.rows:,} rows, it is {verdict[comparison.verdict]} {comparison.against}: "
        f"{percent(own.accuracy.value)} are right, against {percent(other.accuracy.value)} "
        f"({_points(comparison.accuracy_gain)})."
    )
    if comparison.coverage_gain or min(own.coverage.value, other.coverage.value) < 1:
        gain = f" ({_points(comparison.coverage_gain)})" if comparison.coverage_gain else ""
        yield (
            f"It answers {percent(own.coverage.value)} of them, "
            f"against {percent(other.coverage.value)}{gain}."
        )
        if own.answered_error and other.answered_error:
            yield (
                f"Of those answers, {percent(own.answered_error.value)} are wrong, "
                f"against {percent(other.answered_error.value)}."
            )
    for job_id in broken:
        yield f"The bound of {job_id} looks broken, so it gets no credit for how much it answers."
    if own.usd and other.usd:
        ratio = own.usd / other.usd
        yield f"It costs {'about the same' if abs(ratio - 1) < SAME_COST else f'{ratio:.2f} times as much'}."
    elif own.calls and other.calls:
        ratio = own.calls / other.calls
        yield f"It takes {'about' if abs(ratio - 1) < SAME_COST else f'{ratio:.2f} times'} as many calls."


def _points(gain: Figure) -> str:
    value, low, high = (f"{100 * each:+.1f}" for each in (gain.value, gain.low, gain.high))
    return f"{value} points, with a 95% interval of {low} to {high}"
