"""The thresholds that keep a job's promises, by learn-then-test (Angelopoulos et al., arXiv 2110.01052).

Every answer gets one number, its doubt, and a rule answers up to some doubt. The rules are tested in a fixed
order, from strict to lenient, and each is tested for all promises at once, as it will be served.

In a cascade, a row can have two answers. A rule gives the first model's if it allows it, and otherwise the
fallback's if it allows that. So each rule is a whole cascade, and the same tests certify it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc, bdtrin, ndtr

from textual_bayes.calibration.decider import Bound, Promises
from textual_bayes.calibration.learned import Search
from textual_bayes.calibration.readout import Flags, Floats

FIRST_COVERAGE = 0.3
"""The least coverage worth a start. Below it the tests have too little power, and one failure ends a run."""
STARTS = (FIRST_COVERAGE, 0.65, 1.0)
"""Where runs of tests start if no fit rows say where they are likely to pass."""
ROWS_FOR_STARTS = 5
"""Sharing `delta` among starts pays only with this many times the fewest rows that can show a bound."""
SHARES = (0.75, 0.2, 0.05)
"""The shares of `delta` for the start likeliest to pass, for one that would answer more, and for all rows."""
START_SLACK = 0.9
TAKEOVER_STEP = 0.05
"""A cascade is tested each time that this share of the rows passes from the fallback to the first model."""
ALARM_LEVEL = 0.001
"""The significance level of the alarm. It is strict, because the test is repeated after every label."""


@dataclass(frozen=True)
class Outcomes:
    """Outcomes say how some rows' answers turned out. The rows that always abstain are only counted."""

    scores: Floats
    wrong: Flags
    rows: int
    rivals: Floats
    """By answer and watched label: that label's probability, or 0 if it is the answer."""
    missed: Flags
    """By answer and watched label: whether the row has that label, and the answer is wrong."""
    holders: Sequence[int]
    """The number of rows with each watched label."""
    places: Sequence[int] = ()
    """Each answer's row, which only a cascade needs."""
    pairs: Sequence[tuple[int, int]] = ()
    """In a cascade, the index of the first model's answer and of the fallback's, for each row with both."""

    @classmethod
    def without_labels(cls, scores: Floats, wrong: Flags) -> "Outcomes":
        none = np.zeros((len(scores), 0))
        return cls(scores, wrong, len(scores), none, none > 0, ())

    def doubts(self, scales: Sequence[float]) -> Floats:
        """Returns how near each answer comes to the limit that any promise sets it."""
        doubts: Floats = (np.column_stack([1 - self.scores, self.rivals]) * scales).max(1)
        return doubts

    def before(self, fallback: "Outcomes", handoff: float) -> "Outcomes":
        """Returns the outcomes of a cascade, whose first model never answers with a score under `handoff`."""
        first = self.among(self.scores >= handoff)
        later = {place: index for index, place in enumerate(fallback.places, len(first.scores))}
        return Outcomes(
            np.concatenate([first.scores, fallback.scores]),
            np.concatenate([first.wrong, fallback.wrong]),
            self.rows,
            np.concatenate([first.rivals, fallback.rivals]),
            np.concatenate([first.missed, fallback.missed]),
            self.holders,
            [*first.places, *fallback.places],
            [(index, later[place]) for index, place in enumerate(first.places) if place in later],
        )

    def among(self, kept: Flags) -> "Outcomes":
        """Returns the outcomes if only some of the answers are given, of which no two share a row."""
        arrays = {name: getattr(self, name)[kept] for name in ("scores", "wrong", "rivals", "missed")}
        return replace(self, **arrays, places=list(compress(self.places, kept)), pairs=())

    @property
    def lenient(self) -> "Outcomes":
        """Returns the answers that the most lenient rule gives."""
        fallbacks = [fallback for _, fallback in self.pairs]
        return self.among(~np.isin(np.arange(len(self.scores)), fallbacks)) if fallbacks else self


@dataclass(frozen=True)
class Thresholds:
    score: float
    rivals: tuple[float, ...]
    coverage: float


@dataclass(frozen=True)
class _Rules:
    """These are the rules in their order, each with what it does on some rows. Ties are kept whole."""

    doubts: Floats
    answered: NDArray[np.int64]
    errors: NDArray[np.int64]
    misses: NDArray[np.int64]
    expected: Floats
    """The errors that the answers' own scores expect."""
    taken_over: NDArray[np.int64]
    """In a cascade, the rows whose answer has passed from the fallback to the first model."""

    @classmethod
    def on(cls, outcomes: Outcomes, scales: Sequence[float]) -> "_Rules":
        doubts = outcomes.doubts(scales)
        # Each answer joins at its own doubt. A fallback's leaves at the doubt of the first model's, and so
        # never joins unless it is the surer of the two.
        firsts, seconds = np.array(outcomes.pairs, dtype=int).reshape(-1, 2).T
        is_used = doubts[seconds] < doubts[firsts]
        joining = np.setdiff1d(np.arange(len(doubts)), seconds[~is_used])
        changes = np.r_[doubts[joining], doubts[firsts[is_used]]]
        order = np.argsort(changes)
        answers, signs = np.r_[joining, seconds[is_used]][order], np.where(order < len(joining), 1, -1)
        ends = np.flatnonzero(np.diff(changes[order], append=np.inf))
        errors, misses, expected = (
            (each[answers].T * signs).T.cumsum(0)[ends]
            for each in (outcomes.wrong, outcomes.missed, 1 - outcomes.scores)
        )
        return cls(
            changes[order][ends], signs.cumsum()[ends], errors, misses, expected, (signs < 0).cumsum()[ends]
        )


def learn_thresholds(
    outcomes: Outcomes, promises: Promises, search: Search | None = None
) -> Thresholds | None:
    """Returns the most lenient thresholds that keep the promises, or None if the rows show that of none.

    Each start has its share of `delta`, and adds it to what the run before it still holds. That is the
    fallback procedure (Wiens, 2003), so the chance that any rule passes wrongly is at most `delta`.
    """
    if not len(outcomes.scores):
        return None
    search = search or _usual_search(outcomes.lenient, promises)
    rules = _Rules.on(outcomes, search.scales)
    worst = np.zeros(len(rules.doubts))
    if promises.bound:
        worst = bdtr(rules.errors, rules.answered, promises.bound.max_error)
    for misses, holders, bound in zip(
        rules.misses.T, outcomes.holders, promises.misses.values(), strict=True
    ):
        worst = np.maximum(worst, bdtr(misses, holders, bound.max_error))

    passed, level = None, 0.0
    for index, fresh in _tests(rules, promises, search):
        level += fresh
        if level and worst[index] <= level:
            passed = index
        else:
            level = 0.0
    if passed is None:
        return None
    doubt, coverage = float(rules.doubts[passed]), float(rules.answered[passed] / outcomes.rows)
    if not promises.misses:
        return Thresholds(float(outcomes.scores[outcomes.doubts(search.scales) <= doubt].min()), (), coverage)
    own, *rivals = (min(1.0, doubt / scale + 1e-12) if scale else 1.0 for scale in search.scales)
    return Thresholds(1 - own, tuple(rivals), coverage)


def _tests(rules: _Rules, promises: Promises, search: Search) -> list[tuple[int, float]]:
    """Returns the rules to test in order, each with the part of `delta` that joins the run there."""
    last = len(rules.answered) - 1
    if promises.bound is None:  # Misses only grow from rule to rule, so one run loses nothing.
        return [(index, 0.0 if index else promises.delta) for index in range(last + 1)]
    if len(search.starts) == 1:  # So few rows have too few rules to skip any.
        least = max(search.starts[0][0] * rules.answered[-1], promises.bound.fewest_rows)
        tested = np.flatnonzero(rules.answered >= least).tolist()
        return [(index, promises.delta * (index == tested[0])) for index in tested]
    # A cascade's later rules may answer no more inputs, but send fewer of them to the fallback.
    widest, steps = (
        int(rules.answered.argmax()),
        rules.taken_over // max(1, TAKEOVER_STEP * rules.answered[-1]),
    )
    cheaper = [*np.flatnonzero(np.diff(steps, prepend=0)).tolist(), last]
    tests: dict[int, float] = {}
    for coverage, share in sorted(search.starts, reverse=True):
        allowed = _allowed(rules.answered, promises.bound.max_error, share * promises.delta)
        # Just before one more error is allowed, a test is hardest to pass and would end the run for nothing.
        easiest = {widest, *np.flatnonzero((np.diff(allowed, prepend=-1) > 0) & (allowed >= 0)).tolist()}
        start, *rest = sorted(
            each for each in easiest if rules.answered[each] >= coverage * rules.answered[-1]
        )
        later = min(tests, default=last + 1)
        tests |= {each: 0.0 for each in (*rest, *cheaper) if start < each < later}
        tests[start] = tests.get(start, 0.0) + share * promises.delta
    return sorted(tests.items())


def _allowed(rows: NDArray[np.int64] | Floats, rate: float, level: float) -> Floats:
    """Returns the most errors with which so many rows pass a test, or -1 where even none would fail."""
    most = 2 ** math.ceil(math.log2(rate * np.max(rows) + 2))
    return np.asarray(np.searchsorted(_fewest_rows(rate, level, most), rows, side="right") - 1, dtype=float)


@lru_cache(64)
def _fewest_rows(rate: float, level: float, most: int) -> Floats:
    """Returns the fewest rows that pass a test with no error, with one, and so on."""
    fewest: Floats = np.ceil(bdtrin(np.arange(most), level, rate) - 1e-6)
    return fewest


def _usual_search(outcomes: Outcomes, promises: Promises) -> Search:
    """Returns a search that is set without any labels."""
    is_ample = promises.bound and len(outcomes.scores) >= ROWS_FOR_STARTS * promises.bound.fewest_rows
    starts = STARTS if is_ample else STARTS[:1]
    return Search(_scales(outcomes, promises, 1.0), tuple((each, 1 / len(starts)) for each in starts))


def plan_search(fitted: Outcomes, promises: Promises, rows: int) -> tuple[Search, float]:
    """Returns the search that the fit rows suggest for so many certify rows, and its chance of success.

    The chance is a share of the one that a decider with no error would have. Few rows keep that one low too.
    """
    if not len(fitted.scores):
        return Search((1.0,) * (1 + len(promises.misses)), ((1.0, 1.0),)), 0.0
    scales, answered, chances, flawless = _prospects(fitted, promises, rows)
    coverage = answered / answered[-1]
    chances = chances * np.where(coverage >= FIRST_COVERAGE, 1.0, 0.5)
    surest, richest = float(coverage[np.argmax(chances)]), float(coverage[np.argmax(chances * coverage**2)])
    # Other rows reach a coverage with other errors, and a start past the end of a tie would skip that tie.
    starts = ((START_SLACK * surest, SHARES[0]), (START_SLACK * richest, SHARES[1]), (1.0, SHARES[2]))
    return Search(scales, starts), float(np.max(chances) / flawless) if flawless else 1.0


def expected_coverage(fitted: Outcomes, promises: Promises, rows: int) -> float:
    """Returns about the share of the inputs that so many certify rows will let a job answer."""
    if not len(fitted.scores):
        return 0.0
    _, answered, chances, _ = _prospects(fitted, promises, rows)
    reached = np.maximum.accumulate(chances[::-1])[::-1]
    return float(reached @ np.diff(answered, prepend=0) / fitted.rows)


def _prospects(
    fitted: Outcomes, promises: Promises, rows: int
) -> tuple[tuple[float, ...], NDArray[np.int64], Floats, float]:
    """Returns the scales, each rule's answers and chance to pass, and the chance of a flawless decider."""
    growth = rows / fitted.rows
    scales = _scales(fitted.lenient, promises, growth)
    rules = _Rules.on(fitted, scales)
    # The decider's own probabilities steady a count of so few errors.
    counts = [((rules.errors + rules.expected) / 2, rules.answered, promises.bound)] if promises.bound else []
    holders = (np.array(max(each, 1)) for each in fitted.holders)
    counts += zip(rules.misses.T, holders, promises.misses.values(), strict=True)
    chances = np.prod([_chance_to_pass(errors, among, growth, bound) for errors, among, bound in counts], 0)
    flawless = math.prod(
        _chance_to_pass(0 * errors, among, growth, bound).max() for errors, among, bound in counts
    )
    return scales, rules.answered, chances, flawless


def _chance_to_pass(
    errors: NDArray[np.generic], rows: NDArray[np.int64], growth: float, bound: Bound
) -> Floats:
    """Returns the chance that `growth` times as many new rows pass a test, given these rows' errors."""
    fresh = np.maximum(1, np.round(rows * growth))
    allowed = _allowed(fresh, bound.max_error, SHARES[0] * bound.delta)
    # On the arcsine scale, a rate's variance depends only on its number of rows.
    limit, rate = (
        np.arcsin(np.sqrt(each.clip(0, 1)))
        for each in ((allowed + 0.5) / fresh, np.add(errors, 0.25) / (rows + 0.5))
    )
    return np.where(allowed >= 0, ndtr(2 * (limit - rate) / np.sqrt(1 / fresh + 1 / rows)), 0.0)


def _scales(outcomes: Outcomes, promises: Promises, growth: float) -> tuple[float, ...]:
    """Returns what puts the promises on one scale: 1 over the limit at which each would just be kept.

    The limits come from the decider's own probabilities, and not from labels.
    """
    if not promises.misses:
        return (1.0,)
    scales = [0.0]
    if bound := promises.bound:
        doubts, answered = np.sort(1 - outcomes.scores), np.arange(1, len(outcomes.scores) + 1)
        room = _allowed(np.ceil(answered * growth), bound.max_error, bound.delta) / growth
        scales = [1 / _last_within(doubts, room)]
    for rivals, holders, bound in zip(
        outcomes.rivals.T, outcomes.holders, promises.misses.values(), strict=True
    ):
        room = (
            _allowed(np.array(math.ceil(holders * growth)), bound.max_error, bound.delta).clip(0.5) / growth
        )
        scales.append(1 / _last_within(np.sort(rivals), room))
    return tuple(scales)


def _last_within(chances: Floats, room: Floats) -> float:
    """Returns the highest of some rising chances of an error, up to which the expected errors fit `room`."""
    within = np.flatnonzero(chances.cumsum() <= room)
    return max(1e-9, float(chances[within[-1] if len(within) else len(chances) // 3]))


def describe_breach(errors: int, answered: int, bound: Bound) -> str | None:
    """Returns a warning if this many errors are very unlikely under the bound, and otherwise None."""
    if not errors or bdtrc(errors - 1, answered, bound.max_error) > ALARM_LEVEL:
        return None
    return (
        f"the bound looks broken: {errors:,} of {answered:,} checked answers were wrong, "
        f"where {100 * bound.max_error:g}% is allowed. Recalibrate the job on recent rows"
    )
