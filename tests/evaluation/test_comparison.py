"""Which jobs can be compared, what counts for each, and the interval of a paired gain."""

import numpy as np
import pytest

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import Bound, Calibration
from textual_bayes.ensemble.polling import Rule
from textual_bayes.evaluation.comparison import Rival, compare, paired_gain
from textual_bayes.jobs.against import obstacle
from textual_bayes.schemas.config import JobConfig


@pytest.mark.parametrize(("rows", "wins", "losses"), [(30, 0.03, 0.0), (50, 0.1, 0.1), (200, 0.12, 0.04)])
def test_the_interval_holds_the_true_gain_and_is_narrower_than_an_unpaired_one(rows, wins, losses):
    kinds = np.random.default_rng(0).choice(4, (2000, rows), p=[wins, losses, 0.6, 0.4 - wins - losses])
    gains = [paired_gain(1.0 * np.isin(each, [0, 2]), 1.0 * np.isin(each, [1, 2])) for each in kinds]

    assert np.mean([each.low <= wins - losses <= each.high for each in gains]) >= 0.94
    assert np.mean([each.high - each.low for each in gains]) < 0.8 * 2 * 1.96 * np.sqrt(2 * 0.21 / rows)


def test_rows_without_a_difference_do_not_rule_one_out():
    gain = paired_gain(np.ones(30), np.ones(30))

    assert gain.low < -0.05 < gain.value == 0 < 0.05 < gain.high


@pytest.mark.parametrize(
    ("errors", "has_alarm", "verdict"), [(10, False, "worse"), (10, True, "unclear"), (40, False, "unclear")]
)
def test_answering_more_under_a_broken_bound_is_no_merit(errors, has_alarm, verdict):
    rule, bound = Rule(1, early_stop=False), Bound(0.2, 0.1)
    bounded = Calibration(
        calibrated=True, summary="", rule=rule, rows=50, rows_needed=20, bound=bound, threshold=0.5
    )
    pairs = [
        [Attempt(answer="a", correct=row >= errors, agreement=score) for score in (float(row >= 50), 1.0)]
        for row in range(100)
    ]

    found = compare(pairs, Rival("new", bounded), Rival("old", bounded, has_alarm))

    assert found.verdict == verdict
    assert f"Of those answers, 0% are wrong, against {errors}%." in found.summary
    assert ("The bound of old looks broken" in found.summary) == (verdict == "unclear")


SCALE = {"answer_type": "choice", "choices": ["1", "2", "3"], "ordered": True, "tolerance": 1}
JUDGED = {"models": {"judge": "openai/judge"}}


@pytest.mark.parametrize(
    ("own", "other", "difference"),
    [
        (SCALE, SCALE | {"tolerance": 0}, "tolerances"),
        (SCALE, SCALE | {"choices": ["1", "3", "2"]}, "scales"),
        ({}, JUDGED, "judges"),
        ({}, {"answer_type": "number"}, "types of answer"),
        (SCALE, SCALE | JUDGED, None),
        (SCALE | {"tolerance": 0}, {"answer_type": "choice", "choices": ["1", "2"]}, None),
    ],
)
def test_jobs_are_compared_only_if_they_are_graded_alike(own, other, difference):
    configs = (JobConfig(constraints="Rate it.", **fields) for fields in (own, other))

    assert obstacle(*configs) == (difference and f"they are graded by different {difference}")
