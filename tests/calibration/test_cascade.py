"""A cascade keeps its promises as a whole, answers more than its first model, and spares its fallback.

`python -m benchmarks.cascade` runs the same simulations at full length.
"""

from statistics import fmean

import numpy as np
import pytest
from scipy.stats import binom

from tests.support.cascades import PROMISES, population, simulate
from textual_bayes.calibration.bound import Outcomes
from textual_bayes.calibration.fitting import _threshold_alone

RUNS = range(20)
MOST_BROKEN = binom.ppf(0.99, len(RUNS), 0.05)
TEN_PERCENT = PROMISES["`max_error` 0.1"]


def mean(rates, name):
    return fmean(getattr(each, name) for each in rates)


@pytest.mark.parametrize("name", PROMISES)
def test_the_promises_hold_and_the_fallback_is_worth_asking(name):
    first, second = population()
    rates = [simulate(first, second, PROMISES[name], seed) for seed in RUNS]
    alone = [simulate(first, None, PROMISES[name], seed) for seed in RUNS[:10]]

    assert sum(each.is_broken for each in rates) <= MOST_BROKEN
    assert mean(rates, "coverage") > mean(alone, "coverage") + 0.15
    assert mean(rates, "handed") < 0.8


def test_the_bound_holds_when_the_fallback_is_sure_and_wrong_about_the_hard_inputs():
    first, _ = population()
    _, boaster = population(lambda hardness, luck: 0.6 * hardness**4, vanity=0.95)
    rates = [simulate(first, boaster, TEN_PERCENT, seed) for seed in RUNS]

    assert sum(each.is_broken for each in rates) <= MOST_BROKEN
    assert mean(rates, "coverage") > 0.6


def test_the_first_model_is_tested_alone_on_only_the_answers_that_it_may_give():
    wrong = np.arange(400) < 10
    rivals = 0.1 * (np.arange(400) >= 50)[:, None]  # A strict `max_miss` leaves 50 answers and every error.
    first = Outcomes(np.full(400, 0.9), wrong, 400, rivals, rivals > 1, [100])

    assert _threshold_alone(first, 0.8, [0.5], TEN_PERCENT.bound) == 0.8
    assert _threshold_alone(first, 0.8, [0.05], TEN_PERCENT.bound) is None


def test_a_flawless_fallback_does_not_get_what_the_first_model_can_answer():
    first, flawless = population(lambda hardness, luck: 0.001 * luck)
    rates = [simulate(first, flawless, TEN_PERCENT, seed) for seed in RUNS]

    assert sum(each.is_broken for each in rates) <= MOST_BROKEN
    assert mean(rates, "coverage") > 0.97
    assert mean(rates, "handed") < 0.5


def test_a_first_model_that_keeps_the_bound_alone_hands_over_nothing():
    _, good = population(lambda hardness, luck: 0.04 * hardness)
    _, flawless = population(lambda hardness, luck: 0.001 * luck)

    assert mean([simulate(good, flawless, TEN_PERCENT, seed) for seed in RUNS[:5]], "handed") < 0.02
