"""The same seeds give what they gave in version 0.1, so the order of random draws has not changed."""

import json

import pytest

from tests.released import seeded
from tests.released.corrections import corrected

RECORDED = json.loads((seeded.HERE / "seeded.json").read_text())
TOLERANCE = 2 * 10**-seeded.DIGITS
"""Another CPU may round the last digit the other way."""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with seeded.released_service(tmp_path_factory.mktemp("home")) as service:
        yield service


def assert_same(now, then, place):
    """A later release may add fields, but it may not call a model in another role."""
    if isinstance(then, dict):
        assert isinstance(now, dict), place
        assert now.keys() == then.keys() if place.endswith(".usage") else now.keys() >= then.keys(), place
        for key, value in then.items():
            assert_same(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, value in enumerate(then):
            assert_same(now[index], value, f"{place}[{index}]")
    else:
        assert now == (pytest.approx(then, abs=TOLERANCE) if isinstance(then, float) else then), place


@pytest.mark.parametrize("topic", seeded.TOPICS | RECORDED)
def test_seeded_results_are_the_released_ones(topic, service):
    assert_same(seeded.results(topic, service), corrected(RECORDED[topic]), topic)


@pytest.mark.parametrize("topic", ["calibrated_export_imported", "calibrated_export_offline"])
def test_the_recorded_predictions_differ_enough_to_show_a_change(topic):
    predictions = RECORDED[topic]["predict"]

    assert {each["abstain"] for each in predictions} == {True, False}
    assert {each["answer"] for each in predictions} == {"yes", "no"}
    assert len({each["confidence"] for each in predictions}) >= 4
    assert {each["samples"]["used"] < 10 for each in predictions} == {True, False}


def test_the_recorded_runs_use_every_move_and_method():
    records = [step["record"] for step in RECORDED["job_with_every_move"]["steps"]]

    assert {each["move"] for each in records} == set(seeded.MOVES)
    assert {each["outcome"] for each in records} == {"accepted", "rejected", "unchanged", "invalid"}
    assert "refresh" in {step["record"]["move"] for step in RECORDED["pipeline_job"]["steps"]}
    assert set(RECORDED["evaluation"]["report"]["methods"]) == set(seeded.METHODS)
