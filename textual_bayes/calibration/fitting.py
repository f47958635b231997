"""The fitting of a confidence curve and an error bound to an ensemble's attempts at held-out rows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, log_expit, logit

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.bound import Outcomes, learn_thresholds
from textual_bayes.calibration.decider import (
    FEWEST_ROWS,
    Bound,
    Calibration,
    Cascade,
    Conditions,
    Curve,
    MissBound,
    Promises,
    miss_shortfalls,
    rows_needed,
    shortfall,
)
from textual_bayes.calibration.learned import Search
from textual_bayes.calibration.readout import Floats
from textual_bayes.common.text import percent
from textual_bayes.ensemble.polling import Rule

ISOTONIC_ROWS = 1000
"""The fewest rows for isotonic regression. With fewer it overfits, and Platt scaling does better."""
KNOTS = 25
_EDGE = 0.01
"""The margin from 0 and 1 that keeps the logit of a unanimous vote finite."""
_IDENTITY = np.array([1.0, 0.0])
AGREEMENT_VARIANCE = 4.0
LEARNED_VARIANCE = 0.05
"""The prior variance of Platt's weights. A learned score is nearly calibrated, and agreement is not."""


def calibrate(
    attempts: Sequence[Attempt],
    rule: Rule,
    promises: Promises = Promises(),  # noqa: B008
    targets: Sequence[Sequence[str]] = (),
    like: Calibration | None = None,
    search: Search | None = None,
) -> Calibration:
    """Returns the calibration of some attempts, whose `targets` only a `max_miss` needs.

    `like` is an earlier calibration of the same learned decider, whose findings carry over.
    """
    # A row without an answer is always an abstention, with no confidence to calibrate.
    served = [attempt for attempt in attempts if attempt.error is None]
    answered = [attempt for attempt in served if attempt.answer is not None]
    graded = [attempt for attempt in answered if attempt.correct is not None]

    result = uncalibrated(len(graded), rule, promises.bound)
    if like:
        result = replace(result, committee=like.committee, gains=like.gains, warnings=like.warnings)
    if len(graded) >= FEWEST_ROWS:
        scores, correct = np.array([(attempt.score, attempt.correct) for attempt in graded], dtype=float).T
        # A product of fields' probabilities is none itself, since their errors come together.
        is_probability = like and not graded[0].fields
        right = percent(correct.mean())
        result = replace(
            result,
            calibrated=True,
            summary=f"Calibrated on {len(graded):,} rows, of which {right} were right.",
            accuracy=float(correct.mean()),
            curve=fit_curve(scores, correct, LEARNED_VARIANCE if is_probability else AGREEMENT_VARIANCE),
            models=tuple(sorted({attempt.model for attempt in served if attempt.model})),
            conditions=Conditions.of_all(attempt.conditions for attempt in served),
        )
        if any(attempt.fallback for attempt in served):
            summary = f"Calibrated on {len(graded):,} rows, of which the first model got {right} right."
            result = replace(result, summary=summary, cascade=_cascade(served, like))
        if promises:
            result = _certified(result, attempts, targets, promises, search)

    result = replace(result, ungraded=len(answered) - len(graded), failed=len(attempts) - len(served))
    left_out = {
        "had no readable answer": len(served) - len(answered),
        "could not be graded by the judge": result.ungraded,
        f"failed ({next((each.error for each in attempts if each.error), '')})": result.failed,
    }
    return _adding(result, *(f"{count:,} more {why}." for why, count in left_out.items() if count))


def uncalibrated(rows: int, rule: Rule, bound: Bound | None) -> Calibration:
    summary = f"Not calibrated. {shortfall(rows, bound)}."
    return Calibration(
        calibrated=False, summary=summary, rule=rule, rows=rows, rows_needed=rows_needed(bound)
    )


def _certified(
    result: Calibration,
    attempts: Sequence[Attempt],
    targets: Sequence[Sequence[str]],
    promises: Promises,
    search: Search | None,
) -> Calibration:
    pairs = zip(attempts, targets or [()] * len(attempts), strict=True)
    served = [(attempt, own) for attempt, own in pairs if attempt.error is None]
    holders = Counter(label for _, own in served for label in own)
    lacking = [shortfall(result.rows, promises.bound), *miss_shortfalls(holders, promises)]
    if any(lacking):
        scarce = (
            each.fewest_rows * len(served) / max(1, holders[label]) for label, each in promises.misses.items()
        )
        result = replace(result, rows_needed=math.ceil(max([result.rows_needed, *scarce])))
        promises = promises.provable(result.rows, holders)
        verdict = "Not every promise is made." if promises else "There is no bound."
        result = _adding(result, verdict, *(f"{each}." for each in lacking if each))
        if not promises:
            return result
    if search and len(search.scales) != 1 + len(promises.misses):  # Refused rows have cost a promise.
        search = None

    labels = list(promises.misses)
    outcomes = first = _outcomes(served, labels)
    if cascade := result.cascade:
        seconds = [(attempt.fallback or Attempt(), own) for attempt, own in served]
        outcomes = outcomes.before(_outcomes(seconds, labels), cascade.handoff)
    found = learn_thresholds(outcomes, promises, search)
    limits = zip(promises.misses.items(), found.rivals if found else [0.0] * len(labels), strict=True)
    misses = {label: MissBound(bound.max_error, bound.delta, limit) for (label, bound), limit in limits}
    result = replace(result, bound=promises.bound, misses=misses, coverage=found.coverage if found else 0.0)
    if found is None:
        verdict = (
            f"No {'threshold' if result.committee else 'level of agreement'} shows {promises}, so every "
            "prediction abstains: calibrate on more rows, or allow more errors."
        )
        return _adding(result, verdict)
    if cascade:
        alone = _threshold_alone(first, max(cascade.handoff, found.score), found.rivals, promises.bound)
        result = replace(result, cascade=replace(cascade, alone=alone))
    is_agreement = not result.committee and all(attempt.support is None for attempt, _ in served)
    least = f" from {found.score:.1%} agreement:" if is_agreement else ""
    return _adding(
        replace(result, threshold=found.score),
        f"For {promises}, it answers{least} {percent(found.coverage)} of them.",
    )


def _outcomes(served: Sequence[tuple[Attempt, Sequence[str]]], labels: Sequence[str]) -> Outcomes:
    places = [
        place for place, (each, _) in enumerate(served) if each.answer is not None and not each.withheld
    ]
    given, shape = [served[place] for place in places], (len(places), len(labels))
    rivals = [[(each.answer != label) * each.chances[label] for label in labels] for each, _ in given]
    missed = [[label in own and not each.correct for label in labels] for each, own in given]
    return Outcomes(
        np.array([attempt.score for attempt, _ in given]),
        # An ungraded answer counts as an error here, as it may be one.
        np.array([not attempt.correct for attempt, _ in given], dtype=bool),
        len(served),
        np.array(rivals, dtype=float).reshape(shape),
        np.array(missed, dtype=bool).reshape(shape),
        [sum(label in own for _, own in served) for label in labels],
        places,
    )


def _threshold_alone(
    first: Outcomes, least: float, rivals: Sequence[float], bound: Bound | None
) -> float | None:
    """Returns the least score from which a cascade's first model keeps the bound with no help.

    Only the answers that the cascade lets it give are tested, since the error of a part can be higher.
    """
    kept = first.among((first.scores >= least) & (first.rivals <= np.array(rivals)).all(axis=1))
    found = bound and learn_thresholds(Outcomes.without_labels(kept.scores, kept.wrong), Promises(bound))
    if not found:
        return None
    # No row lies between `least` and the least of these scores, so the same test covers both.
    return least if found.coverage == 1 else found.score


def _cascade(attempts: Sequence[Attempt], like: Calibration | None) -> Cascade:
    """Returns the cascade before it is certified. Fit rows have set its handoff, and perhaps its curve."""
    known = (like and like.cascade) or Cascade()
    if like and like.curve and known.curve:
        return Cascade(known.handoff, known.curve)
    return Cascade(known.handoff, fallback_curve(attempts, known.handoff, is_learned=like is not None))


def fallback_curve(attempts: Sequence[Attempt], handoff: float, is_learned: bool) -> Curve | None:
    """Returns a fallback model's curve. It must be true of the hard inputs, which are those it gets."""
    pairs = [(each.score, each.fallback) for each in attempts if each.fallback]
    graded = [(score, each) for score, each in pairs if each.answer is not None and each.correct is not None]
    if len(graded) < FEWEST_ROWS:
        return None
    firsts = sorted(score for score, _ in graded)
    limit = max(handoff, firsts[max(FEWEST_ROWS, len(firsts) // 2) - 1])
    scores, correct = np.array(
        [(each.score, each.correct) for score, each in graded if score <= limit], float
    ).T
    return fit_curve(scores, correct, LEARNED_VARIANCE if is_learned else AGREEMENT_VARIANCE)


def _adding(result: Calibration, *sentences: str) -> Calibration:
    return replace(result, summary=" ".join([result.summary, *sentences]))


def fit_curve(
    scores: Floats, correct: Floats, variance: float = AGREEMENT_VARIANCE, keeps_order: bool = False
) -> Curve:
    """Returns a curve. With `keeps_order` it is squeezed and not cut off, for scores that crowd near 1."""
    knots, chances = (
        _isotonic(scores, correct) if len(scores) >= ISOTONIC_ROWS else _logistic(scores, correct, variance)
    )
    # No finite number of rows shows certainty.
    least = 1 / (len(scores) + 2)
    chances = least + (1 - 2 * least) * chances if keeps_order else chances.clip(least, 1 - least)
    return Curve(tuple(knots.tolist()), tuple(chances.round(6).tolist()))


def _logistic(agreement: Floats, correct: Floats, variance: float) -> tuple[Floats, Floats]:
    """Returns a curve fitted by Platt scaling, with a weak prior that agreement is already calibrated.

    The prior decides where the rows cannot: if all of them were unanimous, a split vote still scores lower.
    """
    features = np.column_stack([logit(_EDGE + (1 - 2 * _EDGE) * agreement), np.ones(len(agreement))])

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds, drift = features @ weights, weights - _IDENTITY
        misfit = -(correct @ log_expit(odds) + (1 - correct) @ log_expit(-odds))
        slope = features.T @ (expit(odds) - correct) + drift / variance
        return misfit + drift @ (drift / variance) / 2, slope

    slope, intercept = minimize(loss, _IDENTITY, jac=True, bounds=[(0, None), (None, None)]).x
    grid = np.linspace(logit(_EDGE), logit(1 - _EDGE), KNOTS)
    return np.abs((expit(grid) - _EDGE) / (1 - 2 * _EDGE)).round(6), expit(slope * grid + intercept)


def _isotonic(agreement: Floats, correct: Floats) -> tuple[Floats, Floats]:
    values, places, counts = np.unique(agreement, return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(places, correct) / counts, weights=counts)
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    if values[0] == 0:
        return values[ends], fit.x[ends]
    return np.r_[0.0, values[ends]], np.r_[0.0, fit.x[ends]]
