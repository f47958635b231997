"""The API's samples of a pipeline's prompts are draws from their joint posterior."""

import pytest

from tests.support import pipelines, world
from tests.support.service import scripted_service
from textual_bayes.sampler import kernel, target

TOLERANCE = 0.05
MOVES = {"rewrite": 1, "guided": 1, "regrow": 3, "audition": 0.5}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home, chat = tmp_path_factory.mktemp("home"), pipelines.PipelineChat()
    with pytest.MonkeyPatch.context() as patch, scripted_service(home, concurrency=1, chat=chat) as service:
        patch.setattr(target, "WAVE_ROWS", 1)
        service.backend.models.scripted_surrogate = pipelines.PipelineSurrogate()
        yield service


def distance(service, steps, first=None, chains=2):
    job = service.run(pipelines.job(first, chains=chains, warmup=5, steps=steps // chains, moves=MOVES))
    assert (job.status, job.exact) == ("succeeded", True)
    pairs = [(each.prompts["draft"], each.prompts["final"]) for each in service.client.samples(job.id)]
    measured, noise = world.total_variation(pairs, pipelines.posterior(first)), world.noise(pairs)
    print(f"total variation {measured:.3f}, noise {noise:.3f}")
    return measured, noise


@pytest.mark.parametrize(("first", "steps"), [(None, 40_000), ("b a", 14_000)], ids=["joint", "first fixed"])
def test_samples_follow_the_posterior(service, first, steps):
    measured, noise = distance(service, steps, first)

    assert measured < TOLERANCE
    assert noise < TOLERANCE


def test_a_fixed_first_stage_fails_without_the_refresh(service, monkeypatch):
    refresh = kernel._refresh
    monkeypatch.setattr(kernel, "_refresh", lambda key, state, goal: (state, refresh(key, state, goal)[1]))

    # Whichever drafts the chain is left with, their posterior is at least 0.18 from the true one.
    assert distance(service, 2000, "b a", chains=1)[0] > 2 * TOLERANCE


def test_it_fails_when_a_changed_stage_is_not_run_again(service, monkeypatch):
    monkeypatch.setattr(target.Target, "outputs_before", lambda self, name, fit: fit.outputs)

    assert distance(service, 3000)[0] > 2 * TOLERANCE
