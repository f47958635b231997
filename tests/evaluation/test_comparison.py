"""The interval of a paired gain."""

import numpy as np
import pytest

from textual_bayes.evaluation.comparison import paired_gain


@pytest.mark.parametrize(("rows", "wins", "losses"), [(30, 0.03, 0.0), (50, 0.1, 0.1), (200, 0.12, 0.04)])
def test_the_interval_holds_the_true_gain_and_is_narrower_than_an_unpaired_one(rows, wins, losses):
    kinds = np.random.default_rng(0).choice(4, (2000, rows), p=[wins, losses, 0.6, 0.4 - wins - losses])
    gains = [paired_gain(1.0 * np.isin(each, [0, 2]), 1.0 * np.isin(each, [1, 2])) for each in kinds]

    assert np.mean([each.low <= wins - losses <= each.high for each in gains]) >= 0.94
    assert np.mean([each.high - each.low for each in gains]) < 0.8 * 2 * 1.96 * np.sqrt(2 * 0.21 / rows)


def test_rows_without_a_difference_do_not_rule_one_out():
    gain = paired_gain(np.ones(30), np.ones(30))

    assert gain.low < -0.05 < gain.value == 0 < 0.05 < gain.high
