"""The promises about records and their fields, on simulated rows."""

import json

import numpy as np
from scipy.stats import binom

from tests.support.clerk import SCHEMA, record_of
from tests.support.records import BOUND, Records, simulate
from textual_bayes.calibration.fields import rare_fields
from textual_bayes.task.definition import Task


def test_the_bounds_hold_and_are_useful_when_the_errors_of_a_row_come_together():
    runs = 100  # `benchmarks.field_guarantees` does a thousand.
    answered, errors, values_answered, field_errors = simulate(runs, 300, hardness=-3.0).T

    allowed = binom.ppf(0.99, runs, BOUND.delta)
    assert (errors > BOUND.max_error).sum() <= allowed
    assert (field_errors > BOUND.max_error).sum() <= allowed
    assert answered.mean() > 0.4
    assert values_answered.mean() > 0.4


def test_always_saying_absent_is_never_certified():
    calibration = Records.draw(np.random.default_rng(0), 1000).always_absent().calibrated()

    assert calibration.fields["field 6"].accuracy > 0.8
    assert {field.threshold for field in calibration.fields.values()} == {None}
    assert "always abstain" in calibration.summary


def test_a_pool_does_not_cover_for_a_field_that_is_never_given():
    records = Records.draw(np.random.default_rng(0), 2000, hardness=-12.0)
    records.absent[:, 6], records.wrong[:, 6] = True, np.arange(2000) < 10

    fields = records.calibrated().fields

    assert (fields["field 6"].threshold, fields["field 6"].coverage) == (None, 0)
    assert fields["field 5"].coverage > 0.9


def test_a_field_is_tested_alone_where_other_rows_say_that_it_is_common_enough():
    kind = Task("object", schema=json.dumps(SCHEMA)).answer_type
    targets = [json.dumps(record_of(number)) for number in range(20)]

    assert [rare_fields(kind, targets, rows, BOUND) for rows in (200, 80, 40)] == [
        [],
        ["order"],
        [*kind.names],
    ]
    assert rare_fields(kind, [], 200, BOUND) == ["order"]
