"""Fitting the monotone curve from agreement to the probability of being right."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, log_expit, logit

from textual_bayes.ensemble.calibration import Curve

Floats = NDArray[np.float64]

ISOTONIC_ROWS = 1000
"""With fewer rows, a free curve follows their noise, and two parameters do better."""
KNOTS = 25

_EDGE = 0.01
"""Keeps the logit of a unanimous vote finite."""
_IDENTITY = np.array([1.0, 0.0])
_PRIOR_VARIANCE = np.array([4.0, 4.0])


def fit_curve(agreement: Floats, correct: Floats) -> Curve:
    knots, chances = (_isotonic if len(agreement) >= ISOTONIC_ROWS else _logistic)(agreement, correct)
    # No finite number of rows shows certainty.
    least = 1 / (len(agreement) + 2)
    return Curve(tuple(knots.tolist()), tuple(chances.clip(least, 1 - least).round(6).tolist()))


def _logistic(agreement: Floats, correct: Floats) -> tuple[Floats, Floats]:
    """Platt's scaling, with a weak prior that agreement is right as it is.

    The prior decides where the rows cannot: if all of them were unanimous, a split vote still scores lower.
    """
    features = np.column_stack([logit(_EDGE + (1 - 2 * _EDGE) * agreement), np.ones(len(agreement))])

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds, drift = features @ weights, weights - _IDENTITY
        misfit = -(correct @ log_expit(odds) + (1 - correct) @ log_expit(-odds))
        slope = features.T @ (expit(odds) - correct) + drift / _PRIOR_VARIANCE
        return misfit + drift @ (drift / _PRIOR_VARIANCE) / 2, slope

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
