"""How many answers to draw: waves of calls, until the vote is clear."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from textual_bayes.ensemble.voting import Ballot

FIRST_WAVE = 4
"""The fewest votes that can be clear."""
LEAST_WAVE = 3
CERTAINTY = 0.95


@dataclass(frozen=True)
class Rule:
    """Agreement means something else under another rule, so a calibration holds for one."""

    samples: int = 10
    early_stop: bool = True

    def waves(self) -> Iterator[range]:
        start, size = 0, FIRST_WAVE if self.early_stop else self.samples
        while start < self.samples:
            yield range(start, min(start + size, self.samples))
            start += size
            size = max(LEAST_WAVE, start // 2)


def is_clear(ballots: Sequence[Ballot], remaining: int) -> bool:
    """Whether the runner-up cannot catch up, or is very likely the rarer answer. "Unreadable" is one too."""
    counts = Counter(max(ballot, key=ballot.__getitem__, default=None) for ballot in ballots)
    first, second, *_ = *sorted(counts.values(), reverse=True), 0, 0
    return first - second > remaining or _chance_of_lead(first, second) >= CERTAINTY


def _chance_of_lead(first: int, second: int) -> float:
    """P(p > 1/2) under Beta(first + 1, second + 1), which is a binomial sum."""
    trials = first + second + 1
    return sum(math.comb(trials, wins) for wins in range(first + 1)) / (1 << trials)
