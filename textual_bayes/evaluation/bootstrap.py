"""Percentile intervals, from resampling the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from textual_bayes.evaluation.metrics import Floats
from textual_bayes.evaluation.report import Figure

RESAMPLES = 1000
_CELLS = 2_000_000
"""Weights in memory at once."""


@dataclass(frozen=True)
class Bootstrap:
    """Every statistic gets the same resamples, so a difference between two methods is paired."""

    rows: int
    seed: int

    def __call__(self, statistic: Callable[[Floats], Floats]) -> Figure | None:
        value = float(statistic(np.ones(self.rows)))
        if np.isnan(value):
            return None
        random, size = np.random.default_rng(self.seed), max(1, _CELLS // self.rows)
        chances = np.full(self.rows, 1 / self.rows)
        resampled = [
            statistic(random.multinomial(self.rows, chances, min(size, RESAMPLES - done)).astype(float))
            for done in range(0, RESAMPLES, size)
        ]
        low, high = np.nanpercentile(np.concatenate(resampled), [2.5, 97.5])
        return Figure(value, float(low), float(high))
