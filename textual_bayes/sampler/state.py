"""Where a chain is, and the record of one step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

MoveName = Literal["rewrite", "guided", "regrow", "redraw", "audition", "hosted"]
FEEDBACK_MOVES: tuple[MoveName, ...] = ("rewrite", "guided", "hosted")
"""Those that ask the critic."""
StepName = MoveName | Literal["refresh"]
Outcome = Literal["accepted", "rejected", "unchanged", "invalid"]


@dataclass(frozen=True)
class Prompt:
    """The ids are the state. Scoring re-tokenised text would give another density than the one drawn from."""

    tokens: tuple[int, ...]
    """With the token that ended the prompt."""
    text: str
    logprobs: tuple[float, ...]
    """Of each token, under the prior."""

    @classmethod
    def fixed(cls, text: str) -> "Prompt":
        """One that is never drawn or scored."""
        return cls((), text, ())

    @property
    def log_prior(self) -> float:
        return sum(self.logprobs)


def texts(prompts: Mapping[str, Prompt]) -> dict[str, str]:
    return {name: prompt.text for name, prompt in prompts.items()}


@dataclass(frozen=True)
class Fit:
    """Log-likelihoods by row. If they are random, this one draw belongs to the state."""

    rows: dict[int, float]
    weight: float = 1.0
    """Scales a mini-batch up to the size of the data."""
    outputs: dict[int, dict[str, str]] = field(default_factory=dict)
    """By row: what a pipeline's earlier stages wrote, which the log-likelihood depends on."""

    @property
    def total(self) -> float:
        return self.weight * math.fsum(self.rows.values())


@dataclass(frozen=True)
class State:
    prompts: dict[str, Prompt]
    fit: Fit

    @property
    def texts(self) -> dict[str, str]:
        return texts(self.prompts)

    @property
    def length(self) -> int:
        return sum(len(prompt.tokens) for prompt in self.prompts.values())


@dataclass(frozen=True)
class Terms:
    """The log acceptance ratio, apart from the likelihood. Warm-up leaves all of it at zero."""

    prior: float = 0.0
    """log p(new) - log p(old)"""
    forward: float = 0.0
    """log Q(new | old, f)"""
    reverse: float = 0.0
    """log Q(old | new, f')"""
    length: float = 0.0
    """log(n / n'): the odds of picking the same cut on the way back."""
    choice: float = 0.0
    """In an audition: the log odds of choosing the old prompt on the way back, against the new one now."""

    @property
    def total(self) -> float:
        return self.prior + self.reverse - self.forward + self.length + self.choice


@dataclass(frozen=True)
class Trial:
    """The surrogate's score for a row, beside whether the real system got that row right."""

    score: float
    correct: bool


@dataclass(frozen=True, kw_only=True)
class Record:
    """What happened in a step. A proposal cost money, so a rejected one is kept too."""

    move: StepName
    name: str
    """Of the prompt that was moved."""
    proposal: str
    outcome: Outcome
    reason: str | None = None
    """Why the proposal was invalid."""
    kept_tokens: int = 0
    feedback: str | None = None
    reverse_feedback: str | None = None
    terms: Terms | None = None
    likelihood_gain: float | None = None
    """β times the change in log-likelihood. After an early rejection, an upper bound on it."""
    log_uniform: float | None = None
    """The proposal was accepted if `terms` and `likelihood_gain` sum to more than this."""
    rows_scored: int = 0
    """Under the proposal. An audition also tries its other draws on a few."""
    trials: tuple[Trial, ...] = ()
