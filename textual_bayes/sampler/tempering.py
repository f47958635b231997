"""A default β for a random likelihood, from its measured noise."""

import math
from statistics import fmean

from textual_bayes.keys import Key
from textual_bayes.sampler.chain import draw_prompts
from textual_bayes.sampler.state import texts
from textual_bayes.sampler.target import Target

PROMPTS = 4
ROWS_A_PROMPT = 12


def likelihood_noise(key: Key, target: Target) -> float:
    """The standard deviation of Σ ℓ under a fixed prompt, from rows scored twice under prior draws."""
    variances = []
    for index, prompts in enumerate(draw_prompts(key.fold("draw"), target, PROMPTS)):
        rows = target.pick_rows(key.fold("rows", index), ROWS_A_PROMPT)
        first, second = (target.fit(key.fold("fit", index, run), texts(prompts), rows) for run in range(2))
        variances += [(first.rows[row] - second.rows[row]) ** 2 / 2 for row in rows]
    return math.sqrt(len(target.examples) * fmean(variances))


def beta_for(noise: float) -> float:
    """A chain freezes on a lucky draw unless the noise in β · Σ ℓ is near 1. β stays at most 1."""
    return 1 / max(noise, 1.0)
