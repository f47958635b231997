"""The API's samples are draws from the posterior, and each term of the ratio is needed for that.

Run with `-s` to see the distances.
"""

from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support import world
from tests.support.service import scripted_service
from textual_bayes.sampler import kernel, target

TOLERANCE = 0.05
CHAINS = 4
MIXTURE = {"rewrite": 1, "guided": 2, "regrow": 1, "audition": 1}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # These models never wait, so more threads would give the same samples more slowly.
    with pytest.MonkeyPatch.context() as patch, scripted_service(home, concurrency=1) as service:
        patch.setattr(target, "WAVE_ROWS", 1)  # So that three rows are enough to reject early.
        yield service


def distance(service, steps, moves, beta=1.0, likelihood="direct"):
    """The total variation from the posterior, and what Monte Carlo noise alone would give on average."""
    options = {"moves": moves, "beta": beta, "likelihood": likelihood, "feedback_examples": 1}
    job = service.run(world.job(chains=CHAINS, warmup=10, steps=steps // CHAINS, **options))
    assert (job.status, job.exact) == ("succeeded", True)
    prompts = service.prompts(job)
    assert len(prompts) == steps

    noise = world.noise(prompts)
    measured = world.total_variation(prompts, world.posterior(likelihood, beta))
    print(f"total variation {measured:.3f}, noise {noise:.3f}")
    return measured, noise


@pytest.mark.parametrize(
    ("steps", "moves", "beta", "likelihood"),
    [
        pytest.param(16_000, {"rewrite": 1}, 1.0, "direct", id="rewrite"),
        pytest.param(16_000, {"guided": 1}, 1.0, "direct", id="guided"),
        pytest.param(16_000, {"regrow": 1}, 1.0, "direct", id="regrow"),
        pytest.param(8_000, {"audition": 1}, 1.0, "direct", id="audition"),
        pytest.param(16_000, MIXTURE, 1.0, "direct", id="mixture"),
        pytest.param(16_000, MIXTURE, 0.3, "direct", id="tempered"),
        pytest.param(20_000, MIXTURE, 2.0, "direct", id="sharpened"),
        pytest.param(20_000, MIXTURE, 1.0, "reasoned", id="reasoned"),
        pytest.param(20_000, MIXTURE, 0.5, "graded", id="graded"),
    ],
)
def test_samples_follow_the_posterior(service, steps, moves, beta, likelihood):
    measured, noise = distance(service, steps, moves, beta, likelihood)

    assert measured < TOLERANCE
    assert noise < TOLERANCE / 2


def test_the_world_tells_these_targets_apart():
    for flatter, sharper in pairwise(world.posterior(beta=beta) for beta in (0.3, 1.0, 2.0)):
        assert sum(abs(flatter[prompt] - sharper[prompt]) for prompt in world.PROMPTS) / 2 > 3 * TOLERANCE


@pytest.mark.parametrize(
    ("term", "move"),
    [("reverse", "rewrite"), ("length", "regrow"), ("prior", "guided"), ("choice", "audition")],
)
def test_it_fails_without_a_term(service, monkeypatch, term, move):
    terms = kernel._terms
    monkeypatch.setattr(kernel, "_terms", lambda *arguments: replace(terms(*arguments), **{term: 0.0}))

    measured, noise = distance(service, 4000, {move: 1})

    assert measured - 2 * noise > TOLERANCE


def test_it_fails_when_the_forward_feedback_is_reused(service, monkeypatch):
    review, forward = kernel._review, {}

    def reusing(key, *arguments):
        *step, way = key.path
        return forward.setdefault(tuple(step), review(key, *arguments) if way == "forth" else None)

    monkeypatch.setattr(kernel, "_review", reusing)

    measured, noise = distance(service, 4000, {"rewrite": 1})

    assert measured - 2 * noise > TOLERANCE
