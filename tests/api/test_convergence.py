"""Chains that are told to go on until they converge, and the defaults under which they do."""

import pytest

from tests.support import world
from tests.support.service import scripted_service
from textual_bayes.jobs.fit.convergence import OUT_OF_BUDGET
from textual_bayes.jobs.fit.defaults import with_defaults
from textual_bayes.schemas.jobs import JobSpec

REDRAWS = {"warmup": 0, "moves": {"redraw": 1}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("convergence")) as service:
        yield service


def test_chains_go_on_until_they_converge_and_equal_ones_that_were_that_long(service):
    job = service.run(world.job(steps=4, max_steps=500, **REDRAWS))
    steps = job.config["sampler"]["steps"]
    whole = service.run(world.job(steps=steps, **REDRAWS))

    assert job.diagnostics.verdict == "converged"
    assert 4 < steps < 100
    assert (service.prompts(job), job.diagnostics) == (service.prompts(whole), whole.diagnostics)
    assert service.client.import_posterior(service.client.export_posterior(job)).status == "succeeded"


def test_they_stop_at_the_most_steps_and_an_extension_takes_only_its_own(service):
    job = service.run(world.job(steps=2, max_steps=6, **REDRAWS))
    longer = service.client.wait(service.client.extend(job, 1))

    assert (job.config["sampler"]["steps"], job.diagnostics.verdict) == (6, "too_short")
    assert len(service.prompts(longer)) == 2 * 7


def test_they_stop_while_the_budget_still_holds_the_rest_of_the_job(service):
    body = world.job(steps=2, max_steps=500, likelihood="graded", beta=50, **REDRAWS)
    job = service.run(body | {"budget": {"max_calls": 150}})

    assert (job.status, job.diagnostics.verdict == "converged") == ("succeeded", False)
    assert OUT_OF_BUDGET in job.warnings
    assert 100 < job.usage["answer"].calls <= 150
    assert any("sampler.max_steps" in each for each in job.estimate.warnings)


LOCAL = {"constraints": "Alternate a and b.", "choices": world.CHOICES, "examples": world.rows(60)}


@pytest.mark.parametrize(
    ("fields", "goes_on"),
    [
        ({}, True),
        ({"models": {"answer": "openai/answerer", "prior": "local"}}, True),
        ({"models": {"answer": "openai/answerer"}}, False),
        ({"sampler": {"likelihood": "graded"}}, False),
        ({"sampler": {"steps": 20}}, False),
        ({"sampler": {"moves": {"rewrite": 1}}}, False),
        ({"decider": "agreement"}, False),
    ],
)
def test_by_default_only_steps_that_cost_no_money_go_on(fields, goes_on):
    assert bool(with_defaults(JobSpec(**LOCAL | fields)).sampler.max_steps) is goes_on


def test_a_default_job_converges_on_a_target_that_is_not_flat(service, monkeypatch):
    # Real prompts differ by about this much, which is far less than this world's do.
    monkeypatch.setattr(world, "_SKILL", {prompt: 0.6 + each / 5 for prompt, each in world._SKILL.items()})
    job = service.run(LOCAL | {"sampler": {"max_prompt_tokens": world.MAX_TOKENS}})
    scored = service.backend.storage.jobs.examples(job.id, "scored")

    assert (job.diagnostics.verdict, job.beta * len(scored)) == ("converged", 10)


def test_a_chain_asks_for_its_next_redraws_together(service, monkeypatch):
    surrogate, batches = service.backend.models.scripted_surrogate, []
    sample = surrogate.sample
    monkeypatch.setattr(surrogate, "sample", lambda requests: batches.append(requests) or sample(requests))

    service.run(LOCAL | {"sampler": {"chains": 1, "steps": 6, "max_prompt_tokens": world.MAX_TOKENS}})

    assert list(batches[-9]) == [request for [request] in batches[-8:]]
