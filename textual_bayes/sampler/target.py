"""The distribution that the chains sample: π(θ) ∝ p(θ) · exp(β · Σ ℓ_i(θ))."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from textual_bayes.keys import Key
from textual_bayes.sampler.likelihood import Likelihood
from textual_bayes.sampler.prior import Prior
from textual_bayes.sampler.state import Fit
from textual_bayes.task import Example, Prompts

WAVE_ROWS = 8
"""The fewest rows scored at once. Smaller waves reject sooner, but wait on more round trips."""
MOST_WAVES = 8


@dataclass(frozen=True)
class Target:
    priors: Mapping[str, Prior]
    likelihood: Likelihood
    examples: Mapping[int, Example]
    """By row."""
    beta: float = 1.0
    batch_size: int | None = None
    """The paper's estimate of the likelihood from a few rows a step. It is not exact."""

    @property
    def is_batched(self) -> bool:
        return self.batch_size is not None and self.batch_size < len(self.examples)

    def pick_rows(self, key: Key, count: int | None) -> list[int]:
        """`count` rows at random, or all of them."""
        rows = list(self.examples)
        return rows if count is None or count >= len(rows) else key.random().sample(rows, count)

    def fresh_fit(self, key: Key, prompts: Prompts) -> Fit:
        return self.fit(key, prompts, self.pick_rows(key.fold("batch"), self.batch_size))

    def fit(self, key: Key, prompts: Prompts, rows: Sequence[int], needed: float = -math.inf) -> Fit:
        """Score `rows` in order, but stop once the total cannot end above `needed`.

        No row can raise the total, so comparing the result with `needed` gives the same verdict as
        scoring them all.
        """
        if not rows:
            return Fit({})
        fit = Fit({}, weight=len(self.examples) / len(rows))
        size = len(rows) if needed == -math.inf else max(WAVE_ROWS, math.ceil(len(rows) / MOST_WAVES))
        for start in range(0, len(rows), size):
            if fit.total <= needed:
                break
            wave = rows[start : start + size]
            scores = self.likelihood(key, prompts, [self.examples[row] for row in wave])
            fit = Fit(fit.rows | dict(zip(wave, scores, strict=True)), fit.weight)
        return fit


def worst_first(fit: Fit) -> list[int]:
    """Rows that are hard for one prompt tend to be hard for the next, so they decide a rejection soonest."""
    return sorted(fit.rows, key=lambda row: (fit.rows[row], row))
