"""The chance that a label is wrong, in simulations where the truth is known."""

import numpy as np
import pytest
from scipy.special import log_softmax

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.suspects import USUAL_NOISE, _of_open_answer, expected_noise, true_choices

ROWS, CHOICES = 2000, 4


def suspicions(noise):
    """Returns which labels were replaced, and their suspicions under a decider that is 85% right."""
    random, eye = np.random.default_rng(0), np.eye(CHOICES, dtype=bool)
    truth, is_replaced = random.integers(CHOICES, size=ROWS), random.random(ROWS) < noise
    right = eye[(truth + is_replaced * random.integers(1, CHOICES, ROWS)) % CHOICES]
    evidence = np.zeros((ROWS, CHOICES, 4))
    evidence[..., 0] = log_softmax(2.2 * eye[truth] + random.normal(size=(ROWS, CHOICES)), axis=1)
    return is_replaced, (true_choices(evidence, right) * ~right).sum(1)


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_suspicion_is_the_chance_that_a_label_is_wrong(noise):
    is_replaced, suspicion = suspicions(noise)

    marked = suspicion > 0.5
    assert suspicion.mean() == pytest.approx(is_replaced.mean(), abs=0.02)
    assert suspicion[marked].mean() == pytest.approx(is_replaced[marked].mean(), abs=0.08)
    assert marked[is_replaced].mean() > 0.5


def test_clean_labels_are_hardly_ever_suspect():
    assert (suspicions(0)[1] > 0.5).mean() < 0.003


@pytest.mark.parametrize(
    ("errors", "expected"),
    [((0.2, 0.1, 0.15), 0.15), ((0.2, 0.2, 0), USUAL_NOISE), ((0.2, 0.75, 0.15), USUAL_NOISE)],
    ids=["wrong labels", "clean labels", "a classifier that guesses"],
)
def test_three_witnesses_show_how_often_the_labels_are_wrong(errors, expected):
    random = np.random.default_rng(0)
    slips = (random.random((ROWS, 3)) < errors) * random.integers(1, CHOICES, (ROWS, 3))
    witnesses = (random.integers(CHOICES, size=(ROWS, 1)) + slips) % CHOICES

    assert expected_noise(witnesses.tolist(), CHOICES) == pytest.approx(expected, abs=0.02)


def test_an_open_label_is_suspect_only_if_a_very_sure_answer_disputes_it():
    def check(score, correct):
        return _of_open_answer(1, Attempt(answer="Paris", learned_score=score, correct=correct))

    assert check(0.99, False).suspicion > 0.5 > check(0.9, False).suspicion > check(0.99, True).suspicion
    assert check(0.99, False).suggestion == "Paris"
    assert check(0.99, None).suspicion is None
