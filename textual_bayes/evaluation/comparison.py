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


class _Side(NamedTuple):
    attempts: Sequence[Attempt]
    calibration: Calibration | None


def compare(
    pairs: Iterable[tuple[Attempt, Attempt]],
    calibration: Calibration | None,
    their_calibration: Calibration | None,
    against: str,
) -> Comparison | None:
    """Returns the comparison of a job with another, from both attempts at each row, if any was graded.

    A refused row counts as wrong, since its caller gets no answer.
    """
    served = ((own.as_served(calibration), other.as_served(their_calibration)) for own, other in pairs)
    graded = [pair for pair in served if all(each.correct is not None or each.error for each in pair)]
    if not graded:
        return None
    own, other = map(_Side, zip(*graded, strict=True), (calibration, their_calibration))
    (right, answered), (their_right, their_answered) = _marks(own), _marks(other)
    promises, theirs = (each.calibration.promises if each.calibration else None for each in (own, other))
    accuracy = paired_gain(right, their_right)
    # Under a looser bound, a job answers more without being any better.
    coverage = paired_gain(answered, their_answered) if promises and promises == theirs else None
    gains = [accuracy, *filter(None, [coverage])]
    is_worse, is_better = any(each.high < 0 for each in gains), any(each.low > 0 for each in gains)
    comparison = Comparison(
        against,
        len(right),
        _showing(own, right, answered),
        _showing(other, their_right, their_answered),
        accuracy,
        coverage,
        "worse" if is_worse else "better" if is_better else "unclear",
        summary="",
    )
    return replace(comparison, summary=" ".join(_sentences(comparison)))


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
    rule = side.calibration.rule if side.calibration else Rule(1, early_stop=False)
    answered = [not decide(side.calibration, each.evidence(rule)).abstain for each in side.attempts]
    return np.array([bool(each.correct) for each in side.attempts], float), np.array(answered, float)


def _showing(side: _Side, right: Floats, answered: Floats) -> Showing:
    everything = np.ones(len(right))
    accuracy, coverage = metrics.share(right, everything), metrics.share(answered, everything)
    assert accuracy is not None
    assert coverage is not None
    return Showing(accuracy, coverage, metrics.share(1 - right, answered), *_cost(side))


def _cost(side: _Side) -> tuple[float, float]:
    """Returns the calls and the dollars that a row takes in service."""
    cascade = side.calibration.cascade if side.calibration else None
    if cascade and any(each.fallback for each in side.attempts):  # To certify it, both models were asked.
        thousand = sum((tier.thousand_predictions for tier in cascade.tiers), Usage())
        return thousand.calls / 1000, thousand.usd / 1000
    # An answer from cross-validation took no calls of its own, and would make a job look free.
    counted = [each.usage for each in side.attempts if each.usage.calls] or [Usage()]
    return fmean(each.calls for each in counted), fmean(each.usd for each in counted)


def _sentences(comparison: Comparison) -> Iterator[str]:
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
    if own.usd and other.usd:
        ratio = own.usd / other.usd
        yield f"It costs {'about the same' if abs(ratio - 1) < SAME_COST else f'{ratio:.2f} times as much'}."
    elif own.calls and other.calls:
        ratio = own.calls / other.calls
        yield f"It takes {'about' if abs(ratio - 1) < SAME_COST else f'{ratio:.2f} times'} as many calls."


def _points(gain: Figure) -> str:
    value, low, high = (f"{100 * each:+.1f}" for each in (gain.value, gain.low, gain.high))
    return f"{value} points, with a 95% interval of {low} to {high}"
