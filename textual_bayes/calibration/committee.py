"""Choosing a committee and its stopping rule, by how well its members predict together.

This is stacking (Yao, Vehtari, Simpson and Gelman, 2018). Bayes' rule piles its weight on near copies of one
prompt, whose vote is nearly always unanimous and so says little.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from textual_bayes.calibration.bound import Outcomes, plan_search
from textual_bayes.calibration.decider import Promises
from textual_bayes.calibration.field_ballots import FieldBallots
from textual_bayes.calibration.learned import Search, leaders
from textual_bayes.calibration.readout import (
    OTHER_LOSS,
    Ballots,
    Fitted,
    Flags,
    Floats,
    ReadOut,
    fit_read_out,
)

CALL_PRICE = 0.03
"""The share of the mean risk that one more call must save."""
WAVE_PRICE = 0.01
"""The same for the wait that another wave can add."""
LUCK = 0.1
"""The share by which a lone member's risk is understated, since it was picked as the best of several."""
LEAST_RISK = 0.003
"""A risk too small to be worth a call."""
LEAST_SHIFT = 0.01
"""A member that moves the probabilities less than this, on average, is as good as a copy."""
EARLY_WAVES = ((), (1,), (2,), (3,), (2, 4), (4, 7))
"""The numbers of members after which a poll may end early."""
SETTLED = (0.7, 0.8, 0.9, 0.95, 0.98)
VERY_LIKELY = 0.95
DOUBT = 0.05
"""How far off a chance of being certified may be."""


@dataclass(frozen=True)
class Committee:
    """A committee is some speakers in order, with the waves in which they are asked."""

    members: tuple[int, ...]
    read_outs: dict[int, ReadOut]
    """The read-out of each wave, by the number of members asked so far."""
    settled: float

    def consult(self, ballots: Ballots) -> tuple[Floats, NDArray[np.int64], NDArray[np.int64]]:
        """Returns each row's probabilities, its answer and its calls. An answer of -1 is none."""
        probabilities = np.zeros(ballots.hints.shape[:2])
        answers, calls = np.zeros((2, len(probabilities)), dtype=int)
        is_open = np.ones(len(probabilities), dtype=bool)
        for asked, read_out in self.read_outs.items():
            own = ballots.of(self.members[:asked])
            weighed = read_out(own)
            best = np.where(own.is_answered, leaders(own, weighed), -1)
            probabilities[is_open], answers[is_open], calls[is_open] = weighed[is_open], best[is_open], asked
            is_open &= _top(own, weighed) < self.settled
        return probabilities, answers, calls


@dataclass(frozen=True)
class Goal:
    """A goal is what a committee must do besides predicting well."""

    most_members: int
    early_stop: bool = True
    most_calls: float = np.inf
    """The most calls, on average, that the budget leaves for each certify row."""
    promises: Promises = field(default_factory=Promises)
    watched: tuple[int, ...] = ()
    """The place among the choices of each label in `promises.misses`."""
    withheld: int | None = None
    """The place of the choice that is always an abstention."""
    certify_rows: int = 0
    near: Flags | None = None
    """On a scale with a tolerance, by target and answer: whether the answer is right."""


@dataclass(frozen=True)
class Panel:
    """A panel is all the speakers that were heard, on rows whose right options are known."""

    ballots: Ballots
    right: Flags
    fields: int = 1
    """The rows of ballots that make one labelled row."""
    _fits: dict[tuple[int, ...], Fitted] = field(default_factory=dict)

    def fit(self, members: tuple[int, ...]) -> Fitted:
        if members not in self._fits:
            own = self.ballots.of(members)
            fitted = fit_read_out(own, self.right)
            # The classifier could name these rows, so a member that is seldom readable would look good.
            lost = np.maximum(fitted.losses, OTHER_LOSS)
            self._fits[members] = fitted._replace(losses=np.where(own.is_answered, fitted.losses, lost))
        return self._fits[members]

    def with_fits_of(self, fewer: "Panel | None") -> "Panel":
        """Returns this panel with what was fitted before its last speakers came, if that still holds."""
        # A new speaker can bring open answers a new option, or refuse a row.
        if fewer is None or self.ballots.is_open or len(fewer.right) != len(self.right):
            return self
        return replace(self, _fits=dict(fewer._fits))

    def on(self, rows: Flags) -> "Panel":
        return Panel(self.ballots.of(range(len(self.ballots.votes)), rows), self.right[rows], self.fields)

    def choose(self, goal: Goal) -> tuple[Committee, float]:
        """Returns the committee that best repays its calls, and its chance of keeping the promises.

        Where that chance is too low, it grows until the chance is high, or else as high as it can be.
        """
        order = self._order(goal.most_members)
        _, best = min(self._priced(order, goal), key=lambda pair: pair[0])
        if not goal.promises:
            return best, 1.0
        sizes = [size for size in range(len(best.members), len(order) + 1) if size <= goal.most_calls]
        tried = []
        for committee in [best, *(self._committee(order[:size], (), 1.0) for size in sizes)]:
            tried.append((committee, chance := self.plan(committee, goal)[1]))
            if chance >= VERY_LIKELY:
                return committee, chance
        # A chance is too rough to prefer fewer members for a small lead.
        highest = max(chance for _, chance in tried)
        return next(pair for pair in reversed(tried) if pair[1] >= highest - DOUBT)

    def plan(self, committee: Committee, goal: Goal) -> tuple[Search, float]:
        """Returns the search for a committee's thresholds, and its chance of success."""
        return plan_search(self.outcomes(committee, goal), goal.promises, goal.certify_rows)

    def outcomes(self, committee: Committee, goal: Goal) -> Outcomes:
        probabilities, answers, _ = committee.consult(self.ballots)
        if self.fields > 1:
            return self._whole_rows(probabilities, answers)
        right = self.right
        if goal.near is not None:
            probabilities, right = probabilities @ goal.near, right @ goal.near
        given = np.flatnonzero((answers >= 0) & (answers != goal.withheld))
        answers, watched = answers[given], list(goal.watched)
        wrong = ~right[given, answers]
        return Outcomes(
            probabilities[given, answers],
            wrong,
            len(probabilities),
            probabilities[given][:, watched] * (answers[:, None] != watched),
            self.right[given][:, watched] & wrong[:, None],
            self.right[:, watched].sum(0).tolist(),
            given.tolist(),
        )

    def _whole_rows(self, probabilities: Floats, answers: NDArray[np.int64]) -> Outcomes:
        """Returns the outcomes of answers with several fields. One is right if all its fields are."""
        chosen = np.arange(len(answers)), answers
        scores = probabilities[chosen].reshape(-1, self.fields).prod(1)
        wrong = (~self.right[chosen]).reshape(-1, self.fields).sum(1) > 0
        given = answers.reshape(-1, self.fields).min(1) >= 0
        return replace(Outcomes.without_labels(scores[given], wrong[given]), rows=len(scores))

    def _order(self, most: int) -> tuple[int, ...]:
        """Returns speakers one by one, each the one that most lowers the loss on rows left out of the fit."""
        order: tuple[int, ...] = ()
        waiting = list(range(len(self.ballots.votes)))
        while waiting and len(order) < most:
            waiting.remove(best := min(waiting, key=lambda each: self.fit((*order, each)).losses.mean()))
            order += (best,)
        return order

    def _priced(self, order: tuple[int, ...], goal: Goal) -> Iterator[tuple[float, Committee]]:
        """Yields each committee that the budget allows, with its mean risk and its calls as one price.

        The risk is what the read-outs expect. It is steadier than a count of so few errors, and unlike the
        log loss it sees how well the surest answers are ranked.
        """
        sizes, rows = range(1, len(order) + 1), np.arange(len(self.right))
        fitted = [self.fit(order[:size]).probabilities for size in sizes]
        tops = np.array([_top(self.ballots.of(order[:size]), fitted[size - 1]) for size in sizes])
        luck = LUCK * (np.abs(tops[:2] - tops[0]).mean(1).max() > LEAST_SHIFT)
        by_field = isinstance(self.ballots, FieldBallots)  # A poll cannot end for some fields only.
        for size, early in product(sizes, EARLY_WAVES if goal.early_stop and not by_field else [()]):
            for settled in [1.0] if not early else SETTLED if early[-1] < size else []:
                calls = np.full(len(rows), size)
                for asked in reversed(early):
                    calls[tops[asked - 1] >= settled] = asked
                if size == 1 or calls.mean() <= goal.most_calls:
                    risk = (np.sort(1 - tops[calls - 1, rows]).cumsum() / (rows + 1)).mean()
                    cost = (risk + LEAST_RISK) * (CALL_PRICE * calls.mean() + WAVE_PRICE * len(early))
                    price = risk * (1 + luck * (1 / calls).mean()) + cost
                    yield price, self._committee(order[:size], early, settled)

    def _committee(self, members: tuple[int, ...], early: Sequence[int], settled: float) -> Committee:
        read_outs = {asked: self.fit(members[:asked]).read_out for asked in (*early, len(members))}
        return Committee(members, read_outs, settled)


def _top(ballots: Ballots, probabilities: Floats) -> Floats:
    top: Floats = (probabilities * ballots.offered).max(1) * ballots.is_answered
    return top
