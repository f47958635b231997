"""Which of a refit's rows may certify, now or later."""

from dataclasses import replace

import pytest

from textual_bayes.jobs.refit.rows import Additions, add_rows
from textual_bayes.schemas.config import JobConfig
from textual_bayes.storage.predictions import Reported
from textual_bayes.task.definition import Example, Question

CONFIG = JobConfig(
    constraints="Sort it.", choices=["a", "b"], decider="learned", calibration={"max_error": 0.2}
)


def rows(first, count, role="fit"):
    return [Example(row, Question(f"q{row}"), ("a",), role) for row in range(first, first + count)]


def reports(examples, audited=True):
    return [Reported(each.question, each.targets, True, audited) for each in examples]


def numbers(examples):
    return {each.row for each in examples}


FIT, CERTIFY = rows(1, 60), rows(61, 40, "certify")
OLD = FIT + CERTIFY


@pytest.mark.parametrize(("audited", "certifying"), [(25, 25), (60, 40), (200, 100)])
def test_after_an_alarm_only_new_rows_certify(audited, certifying):
    found = add_rows(CONFIG, OLD, Additions(reported=reports(rows(500, audited)), has_drifted=True))

    assert [each for each in found.examples if each.role == "certify"] == found.certifying
    assert (len(found.certifying), len(found.teaching)) == (certifying, audited - certifying)
    assert (found.barred, found.relabelled) == (numbers(OLD), [])


def test_a_picked_file_neither_certifies_nor_relabels_a_certify_row():
    picked = [*rows(101, 30), replace(CERTIFY[0], row=131, targets=("b",))]

    found = add_rows(CONFIG, OLD, Additions(picked=picked))

    assert (found.inherited, found.certifying, found.withheld) == (OLD, [], 1)
    assert found.barred == numbers(found.teaching) == numbers(picked[:30])


@pytest.mark.parametrize(("changed", "barred"), [(6, 6), (7, 60)])
def test_relabelled_rows_never_certify_nor_do_the_others_if_they_are_many(changed, barred):
    corrected = reports([replace(each, targets=("b",)) for each in FIT[:changed]], audited=False)

    assert add_rows(CONFIG, OLD, Additions(reported=corrected)).barred == numbers(FIT[:barred])


def test_no_right_answer_certifies_twice():
    new = rows(101, 3)

    found = add_rows(CONFIG, OLD, Additions(sample=new, reported=reports([*CERTIFY[:5], *new])))

    assert sorted(each.question.input for each in found.certifying) == ["q101", "q102", "q103"]
