"""A chain's schedule, start and steps, and the prior draws from which its start and its default β come."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

from textual_bayes.common.seeds import Key
from textual_bayes.errors import ModelRefused
from textual_bayes.sampler import kernel
from textual_bayes.sampler.kernel import Kernel
from textual_bayes.sampler.prior import AnyPrior, Invalid, Prior
from textual_bayes.sampler.state import Fit, Prompt, Record, State
from textual_bayes.sampler.target import Target, worst_first

DRAW_ATTEMPTS = 16
NOISE_PROMPTS = 4
NOISE_ROWS = 12


@dataclass(frozen=True)
class Schedule:
    """A schedule says which steps are warm-up and which are kept. Steps count from 1, warm-up included."""

    warmup: int
    steps: int
    thin: int = 1

    @property
    def length(self) -> int:
        return self.warmup + self.steps

    @property
    def samples(self) -> range:
        """Returns the steps whose states are samples."""
        return range(self.warmup + self.thin, self.length + 1, self.thin)


@dataclass(frozen=True)
class Chain:
    key: Key
    schedule: Schedule
    warmup_kernel: Kernel
    kernel: Kernel
    draws_ahead: int = 0
    """How many redraws the surrogate makes at once. Alone, one takes about as long as eight do together."""

    async def start(self, given: Mapping[str, Prompt], draws: int) -> State:
        """Returns the state that fits best, among the `given` prompts and some draws from the prior.

        Choosing is optimising, so without a warm-up the chain simply starts at the first candidate.
        """
        key, target = self.key.fold("start"), self.kernel.target
        candidates = await draw_prompts(key.fold("rest"), target, 1, given=given) if given else []
        wanted = draws if self.schedule.warmup else 1 - len(candidates)
        if wanted:
            candidates += await draw_prompts(key.fold("draw"), target, wanted, required=not given)

        first, *others = (
            _unscored(key.fold("show", index), target, each) for index, each in enumerate(candidates)
        )
        best = replace(first, fit=await target.fresh_fit(key.fold("fit", 0), first))
        for index, state in enumerate(others, start=1):
            fit = await target.fit(key.fold("fit", index), state, worst_first(best.fit), best.fit.total)
            if fit.total > best.fit.total:
                best = replace(state, fit=fit)
        return best

    async def advance(self, state: State, step: int) -> tuple[State, Record]:
        key, target = self.key.fold(step), self.kernel.target
        if self.draws_ahead and (step - 1) % self.draws_ahead == 0:
            [prior] = target.priors.values()
            await prior.sample(
                [kernel.draw_key(self.key.fold(step + each)) for each in range(self.draws_ahead)]
            )
        if step <= self.schedule.warmup:
            return await kernel.step(key, state, self.warmup_kernel)
        if step == self.schedule.warmup + 1 and self.schedule.warmup and target.is_random:
            # Warm-up selects lucky draws of the likelihood, on which an exact chain would freeze.
            state = replace(state, fit=await target.fresh_fit(key.fold("redraw"), state))
        return await kernel.step(key, state, self.kernel)


def _unscored(key: Key, target: Target, prompts: dict[str, Prompt]) -> State:
    return State(prompts, Fit({}), target.demonstrations.sample(key))


async def draw_prompts(
    key: Key, target: Target, count: int, required: bool = True, given: Mapping[str, Prompt] | None = None
) -> list[dict[str, Prompt]]:
    """Returns up to `count` valid draws of the prompts not fixed or given, and at least one if `required`."""
    known = {name: Prompt.fixed(text) for name, text in target.fixed.items()} | dict(given or {})
    draws = {
        name: await _draw_valid(key.fold(name), prior, count, required)
        for name, prior in target.priors.items()
        if name not in known
    }
    size = min(map(len, draws.values()), default=count)
    return [known | {name: drawn[index] for name, drawn in draws.items()} for index in range(size)]


async def _draw_valid(key: Key, prior: AnyPrior, count: int, required: bool) -> list[Prompt]:
    reason = ""
    for attempt in range(DRAW_ATTEMPTS):
        draws = await prior.sample([key.fold(attempt, index) for index in range(count)])
        valid = [draw for draw in draws if isinstance(draw, Prompt)]
        if valid or not required:
            return valid
        reason = next(draw.reason for draw in draws if isinstance(draw, Invalid))
    writer = "the surrogate" if isinstance(prior, Prior) else "models.prior"
    raise ModelRefused(
        f"{writer} wrote no valid prompt in {DRAW_ATTEMPTS * count} draws (of the last, {reason}): "
        "raise sampler.max_prompt_tokens, or ask for a shorter prompt in the constraints"
    )


async def likelihood_noise(key: Key, target: Target) -> float:
    """Returns the standard deviation of Σ ℓ for one prompt, from rows scored twice under prior draws."""
    variances = []
    for index, prompts in enumerate(await draw_prompts(key.fold("draw"), target, NOISE_PROMPTS)):
        rows = target.pick_rows(key.fold("rows", index), NOISE_ROWS)
        state = _unscored(key.fold("show", index), target, prompts)
        first, second = [await target.fit(key.fold("fit", index, repeat), state, rows) for repeat in range(2)]
        variances += [(first.rows[row] - second.rows[row]) ** 2 / 2 for row in rows]
    return math.sqrt(len(target.examples) * fmean(variances))


def beta_for(noise: float) -> float:
    """Returns the largest β, up to 1, that keeps the noise in β · Σ ℓ within 1. More would freeze a chain."""
    return 1 / max(noise, 1.0)
