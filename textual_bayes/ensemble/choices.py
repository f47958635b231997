"""The surrogate's probabilities over a task's choices."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from textual_bayes.chat import Chat
from textual_bayes.errors import ModelError, require
from textual_bayes.surrogate.interface import ScoreRequest, Stop, Surrogate


def score_choices(
    surrogate: Surrogate, choices: Sequence[str], openings: Sequence[tuple[Chat, str]], normalise: bool = True
) -> list[dict[str, float] | ModelError]:
    """For each (chat, prefill), the log-probability of each choice."""
    # The end token costs a token a choice, and is only needed to tell "good" from "good enough".
    nested = any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(choices)))
    stop: Stop | None = "turn" if nested else None
    scored = surrogate.score(
        [
            ScoreRequest(messages=chat, prefill=prefill, text=f" {choice}", stop=stop)
            for chat, prefill in openings
            for choice in choices
        ]
    )
    results: list[dict[str, float] | ModelError] = []
    for start in range(0, len(scored), len(choices)):
        try:
            raw = np.array([result.logprob for result in require(scored[start : start + len(choices)])])
        except ModelError as error:
            results.append(error)
        else:
            total = np.logaddexp.reduce(raw) if normalise else 0.0
            results.append(dict(zip(choices, (raw - total).tolist(), strict=True)))
    return results
