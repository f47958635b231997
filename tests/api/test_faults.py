"""What a job does when its models, or its own code, fail."""

import itertools
import threading

import pytest
from anyio import to_thread

from tests.support import world
from tests.support.core import Says
from tests.support.waiting import until
from textual_bayes.errors import ModelRefused, ModelUnavailable

BODY = world.job(steps=30, moves={"guided": 1, "regrow": 1})


class Failing(world.WorldSurrogate):
    """Sampling fails from its `after`-th call on, until `mended` is set."""

    def __init__(self, error, after):
        super().__init__()
        self._error, self._calls = error, itertools.count(-after)
        self.mended = threading.Event()

    async def sample(self, requests):
        if next(self._calls) >= 0 and not self.mended.is_set():
            raise self._error
        return await super().sample(requests)


def steps_of(service, job):
    return list(service.client.steps(job.id))


@pytest.fixture(scope="module")
def undisturbed(_service):
    """These are the steps of the job when nothing fails."""
    job = _service.run(BODY)
    steps = steps_of(_service, job)
    _service.client.delete(job.id)
    return steps


@pytest.fixture
def _patient(service, monkeypatch):
    """The outage lasts until the test has seen it, which on a busy machine can take seconds."""
    monkeypatch.setattr(service.backend.settings, "outage_seconds", 600)


@pytest.mark.usefixtures("_patient")
def test_a_chain_waits_out_an_outage_and_records_no_rejection(service, undisturbed):
    service.backend.models.scripted_surrogate = surrogate = Failing(ModelUnavailable("it is down"), after=20)

    job = service.client.fit(**BODY)
    assert until(lambda: service.client.job(job.id).waiting) == "it is down"
    surrogate.mended.set()

    job = service.client.wait(job.id)
    assert (job.status, job.waiting) == ("succeeded", None)
    assert steps_of(service, job) == undisturbed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ModelUnavailable("it is down"), "it is down"),
        (ModelRefused("no credit"), "no credit"),
        (ZeroDivisionError("secret"), "crashed 5 times in a row: an internal error (ZeroDivisionError)"),
    ],
)
def test_a_lasting_fault_fails_the_job_resumably(service, undisturbed, error, message):
    service.backend.models.scripted_surrogate = surrogate = Failing(error, after=20)

    job = service.run(BODY)
    assert (job.status, message in job.error) == ("failed", True)
    assert 0 < job.progress.done < job.progress.total
    surrogate.mended.set()
    service.client.resume(job.id)

    assert steps_of(service, service.client.wait(job.id)) == undisturbed


def test_a_refused_answer_names_its_row(service):
    service.backend.models.scripted_chat = Says(ModelRefused("maximum context length"))

    job = service.run(world.job(likelihood="graded"))

    assert (job.status, job.error) == ("failed", "row 1: maximum context length")


def test_a_job_refuses_to_resume_under_another_surrogate(service):
    models = service.backend.models
    models.scripted_surrogate = Failing(ModelRefused("stop"), after=20)
    job = service.run(BODY)
    models.scripted_surrogate = world.WorldSurrogate(fingerprint="world-2")

    service.client.resume(job.id)

    refused = service.client.wait(job.id)
    assert (refused.status, refused.progress) == ("failed", job.progress)
    assert "(world-1)" in refused.error
    assert "(world-2)" in refused.error


def test_a_job_that_is_deleted_under_its_slice_is_no_crash(service, caplog):
    class Deleting(world.WorldSurrogate):
        calls = itertools.count()

        async def info(self):
            if next(self.calls) == 1:  # The chain's slice, just before it reads the examples.
                await to_thread.run_sync(lambda: service.client.delete(next(service.client.jobs()).id))
            return await super().info()

    caplog.set_level("INFO", "textual_bayes.workers")
    service.backend.models.scripted_surrogate = Deleting()

    service.http.post("/jobs", json=world.job(chains=1))

    until(lambda: "Dropped the step in flight" in caplog.text)
    assert "crashed" not in caplog.text


@pytest.mark.usefixtures("_patient")
def test_a_study_on_the_local_model_waits_out_an_outage_too(service, monkeypatch):
    monkeypatch.setattr("textual_bayes.workers.runner.FIRST_CONTACT_SECONDS", 0)
    job = service.run(world.job(moves={"regrow": 1}) | {"models": {}, "choices": None})
    service.backend.models.scripted_surrogate = surrogate = Failing(ModelUnavailable("it is down"), after=40)

    study = service.client.evaluate(job, world.rows(100), methods=["posterior"])
    until(lambda: service.client.evaluation(study.id).waiting)
    surrogate.mended.set()

    assert service.client.wait(study).status == "succeeded"
