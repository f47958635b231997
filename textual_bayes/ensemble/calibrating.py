"""From attempts at rows that no chain saw to a calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from textual_bayes.ensemble.abstention import learn_threshold
from textual_bayes.ensemble.attempts import Attempt
from textual_bayes.ensemble.calibration import FEWEST_ROWS, Bound, Calibration, rows_needed, shortfall
from textual_bayes.ensemble.curves import fit_curve
from textual_bayes.ensemble.stopping import Rule


def uncalibrated(rows: int, rule: Rule, bound: Bound | None) -> Calibration:
    summary = f"Not calibrated. {shortfall(rows, bound)}."
    return Calibration(
        calibrated=False, summary=summary, rule=rule, rows=rows, rows_needed=rows_needed(bound)
    )


def calibrate(attempts: Sequence[Attempt], rule: Rule, bound: Bound | None) -> Calibration:
    # A row without an answer is always an abstention, with no confidence to calibrate.
    served = [attempt for attempt in attempts if attempt.error is None]
    answered = [attempt for attempt in served if attempt.answer is not None]
    graded = [attempt for attempt in answered if attempt.correct is not None]

    result = uncalibrated(len(graded), rule, bound)
    if len(graded) >= FEWEST_ROWS:
        correct = np.array([attempt.correct for attempt in graded], dtype=float)
        result = replace(
            result,
            calibrated=True,
            summary=f"Calibrated on {len(graded):,} rows, of which {correct.mean():.0%} were right.",
            accuracy=float(correct.mean()),
            curve=fit_curve(np.array([attempt.agreement for attempt in graded]), correct),
            models=tuple(sorted({attempt.model for attempt in served if attempt.model})),
        )
        if lacking := shortfall(len(graded), bound):
            result = _adding(result, f"There is no bound. {lacking}.")
        elif bound:
            result = _bounded(result, answered, len(served), bound)

    result = replace(result, ungraded=len(answered) - len(graded), failed=len(attempts) - len(served))
    left_out = {
        "had no readable answer": len(served) - len(answered),
        "could not be graded by the judge": result.ungraded,
        f"failed ({next((each.error for each in attempts if each.error), '')})": result.failed,
    }
    return _adding(result, *(f"{count:,} more {why}." for why, count in left_out.items() if count))


def _bounded(result: Calibration, answered: Sequence[Attempt], rows: int, bound: Bound) -> Calibration:
    agreement = np.array([attempt.agreement for attempt in answered])
    # An ungraded answer counts as an error here, as it may be one.
    wrong = np.array([not attempt.correct for attempt in answered])
    threshold = learn_threshold(agreement, wrong, bound)
    if threshold is None:
        coverage = 0.0
        verdict = (
            f"No level of agreement shows {bound}, so every prediction abstains: "
            "calibrate on more rows, or allow more errors."
        )
    else:
        coverage = float((agreement >= threshold).sum() / rows)
        verdict = f"For {bound}, it answers from {threshold:.1%} agreement: {coverage:.0%} of them."
    return _adding(replace(result, bound=bound, threshold=threshold, coverage=coverage), verdict)


def _adding(result: Calibration, *sentences: str) -> Calibration:
    return replace(result, summary=" ".join([result.summary, *sentences]))
