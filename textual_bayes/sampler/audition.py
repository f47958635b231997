"""Multiple-try Metropolis: several draws compete on a few rows, and one goes on."""

import math
from collections.abc import Sequence

import numpy as np

from textual_bayes.keys import Key
from textual_bayes.sampler.moves import Proposal
from textual_bayes.sampler.prior import Invalid
from textual_bayes.sampler.state import Prompt, State
from textual_bayes.sampler.target import Target

CANDIDATES = 4
ROW_SHARE = 1 / 8
SHARPNESS = 2.0
"""Scaled up to all rows, a trial would count eight times. But it is noisy, and the way back pays for that."""


def trial_rows(rows: int) -> int:
    return math.ceil(ROW_SHARE * rows)


def audition(key: Key, target: Target, state: State, name: str) -> Proposal | Invalid:
    """The draws ignore the state, so the way back reuses them, with the old prompt for the chosen one."""
    draws = target.priors[name].sample([key.fold("draw", index) for index in range(CANDIDATES)])
    candidates = [draw for draw in draws if isinstance(draw, Prompt)]
    if not candidates:
        return next(draw for draw in draws if isinstance(draw, Invalid))
    rows = target.pick_rows(key.fold("rows"), trial_rows(len(state.fit.rows)))
    kept = target.outputs_before(name, state.fit)

    def trial(label: int | str, prompt: Prompt) -> dict[int, float]:
        return target.fit(key.fold("trial", label), state.texts | {name: prompt.text}, rows, kept=kept).rows

    trials = [trial(index, prompt) for index, prompt in enumerate(candidates)]
    # A random score that the state holds was selected by earlier steps, so it cannot stand for a fresh one.
    reusable = not (target.is_random or target.is_batched)
    own = {row: state.fit.rows[row] for row in rows} if reusable else trial("old", state.prompts[name])

    forth = _log_chances(target, trials)
    [chosen] = key.fold("choose").random().choices(range(len(trials)), np.exp(forth).tolist())
    back = _log_chances(target, [*trials[:chosen], own, *trials[chosen + 1 :]])
    prompt, scored = candidates[chosen], trials[chosen] if reusable else {}
    return Proposal(prompt, prompt.log_prior, log_choice=back[chosen] - forth[chosen], scored=scored)


def _log_chances(target: Target, trials: Sequence[dict[int, float]]) -> list[float]:
    weights = [SHARPNESS * target.beta * math.fsum(trial.values()) for trial in trials]
    total = float(np.logaddexp.reduce(weights))
    return [weight - total for weight in weights]
