import asyncio
from collections import Counter
from unittest.mock import ANY, Mock

import pytest

from tests.support import world
from tests.support.core import Says, Spy
from textual_bayes.errors import (
    ConfigurationError,
    Conflict,
    InvalidInput,
    ModelRefused,
    ModelUnavailable,
    NotFound,
)
from textual_bayes.models.chat import Completion
from textual_bayes.models.faults import Rejected


@pytest.fixture
def job(service):
    return service.run(world.job(steps=5) | {"name": "words", "voting": {"early_stop": False}})


def ask(service, *replies, **options):
    service.backend.models.scripted_chat = Says(*replies)
    return service.client.predict("words", "q0", **options)


def test_a_prediction_has_the_contracts_fields(service, job):
    service.backend.models.scripted_chat = Says(
        *[Completion("Answer: yes", True, 20, 5)] * 9, Completion("No.", True, 20, 5)
    )

    prediction = service.http.post("/predict", json={"job": "words", "input": "q0"}).json()

    assert prediction.pop("id").startswith("pred_")
    assert prediction == {
        "value": None,
        "fields": None,
        "expected_value": None,
        "job": job.id,
        "answer": "yes",
        "answered_by": "answer",
        "confidence": 0.9,
        "calibrated": False,
        "agreement": 0.9,
        "abstain": False,
        "abstain_reason": None,
        "probabilities": None,
        "bound": None,
        "alternatives": [{"answer": "no", "share": 0.1}],
        "uncertainty": ANY,
        "samples": {"used": 10, "failed": 0, "unreadable": 0},
        "usage": {
            "answer": {
                "calls": 10,
                "input_tokens": 200,
                "output_tokens": 50,
                "usd": pytest.approx(4e-4),
                "cached_tokens": 0,
            }
        },
        "parameters": {"answer": {}},
        "warnings": [],
    }


def test_each_answer_comes_from_a_sample_and_duplicates_are_kept(service, job):
    service.backend.models.scripted_chat = chat = Spy(world.WorldChat())

    service.client.predict(job.id, "q0", context="A passage.", samples=20)

    asked = Counter(request.messages[0].content.partition("\n")[0] for request in chat.requests)
    assert asked == Counter(service.prompts(job) * 2)
    assert {request.messages[1].content for request in chat.requests} == {"A passage.\n\nq0"}
    assert len({request.seed for request in chat.requests}) == 20


def test_no_cache_replays_one_reply_as_many(service, job):
    assert ask(service, "Answer: yes", "Answer: no").agreement == 0.5


def test_unreadable_replies_count_against_agreement(service, job):
    one = ask(service, *[""] * 8, Completion("Answer: no", finished=False), "Answer: yes")
    none = ask(service, "")

    assert (one.answer, one.agreement, one.samples.unreadable) == ("yes", 0.1, 9)
    assert (none.answer, none.confidence, none.abstain) == (None, 0, True)


def test_failed_calls_are_reported_and_are_not_votes(service, job):
    prediction = ask(service, *["Answer: yes"] * 9, ModelUnavailable("timed out"))

    assert (prediction.agreement, prediction.samples.used, prediction.samples.failed) == (1, 9, 1)
    assert prediction.warnings == ["a call failed: timed out"]
    assert not prediction.abstain
    assert ask(service, "Answer: yes", *[ModelUnavailable("timed out")] * 9).abstain


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (ModelUnavailable("cannot reach it"), ModelUnavailable),
        (Rejected("no credit", 400), ModelRefused),
        (Rejected("no such model", 404), ModelRefused),
        (Rejected("maximum context length", 400), InvalidInput),
    ],
)
def test_when_every_call_fails_the_cause_is_the_error(service, job, error, raised):
    with pytest.raises(raised, match=str(error)):
        ask(service, error)


def test_the_local_model_averages_its_probabilities(service):
    job = service.run(world.job(steps=5, moves={"regrow": 1}) | {"models": {}})
    expected = sum(world.skill(prompt, "q0") for prompt in service.prompts(job)) / 10

    prediction = service.client.predict(job.id, "q0", samples=10)

    assert (prediction.answer, prediction.agreement) == ("yes", pytest.approx(expected))
    with pytest.raises(InvalidInput, match="input: the request needs"):
        service.client.predict(job.id, "q0 " * 5000)
    service.backend.models.scripted_surrogate = world.WorldSurrogate(fingerprint="retrained")
    assert "another model answered" in service.client.predict(job.id, "q0").warnings[0]


def test_only_a_succeeded_job_answers(service):
    job = service.client.cancel(service.client.fit(**world.job(steps=100_000)).id)

    with pytest.raises(Conflict, match="its status is cancelled"):
        service.client.predict(job.id, "q0")
    with pytest.raises(NotFound, match="'nothing'"):
        service.client.predict("nothing", "q0")


def test_the_inputs_of_a_batch_take_turns_at_the_models(service, monkeypatch):
    monkeypatch.setattr("textual_bayes.serving.service.INPUTS_AT_ONCE", 2)
    asking, most = set(), []

    class Slow(world.WorldChat):
        async def complete(self, requests):
            asking.add(seed := requests[0].seed)
            most.append(len(asking))
            await asyncio.sleep(0.02)
            asking.remove(seed)
            return await super().complete(requests)

    service.backend.models.scripted_chat = Slow()
    job = service.run(world.job(moves={"regrow": 1}))
    results = list(service.client.predict_batch(job, world.rows(8), samples=1))

    assert all(each.answer for each in results)
    assert max(most) == 2


def test_a_provider_that_has_gone_fails_each_input_of_a_batch(service, monkeypatch):
    job = service.run(world.job(moves={"regrow": 1}))
    monkeypatch.setattr(service.backend.models, "hosted", Mock(side_effect=ConfigurationError("it has gone")))

    assert [each.code for each in service.client.predict_batch(job, ["q0", "q1"])] == [
        "ConfigurationError"
    ] * 2
