"""How jobs and predictions share a provider, over real HTTP."""

import asyncio
import threading
import time
from contextlib import ExitStack
from unittest.mock import AsyncMock, Mock

import pytest

from tests.support import world
from tests.support.servers import Answer, ask_provider, failure, fake_server, surrogate_server, world_provider
from tests.support.service import start_service
from tests.support.waiting import until
from textual_bayes.models.chat import ChatRequest, Message
from textual_bayes.models.faults import Lost
from textual_bayes.models.http import Retries
from textual_bayes.models.metering import current_meter
from textual_bayes.settings import Settings

ROWS = [{"input": f"q{row}", "target": world.right_answer(f"q{row}")} for row in range(200)]
GRADED = world.job(chains=4, warmup=0, steps=1, beta=1, likelihood="graded", moves={"regrow": 1}) | {
    "examples": ROWS,
    "decider": "agreement",
}
FREE = world.job(moves={"regrow": 1})


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ExitStack() as stack:
        provider, url = (
            stack.enter_context(fake_server(world_provider)),
            stack.enter_context(surrogate_server()),
        )
        providers = {"openai": {"base_url": provider.url, "concurrency": 8}}
        settings = Settings(
            home=tmp_path_factory.mktemp("home"), surrogate_url=url, providers=providers, retry_seconds=0.01
        )
        yield stack.enter_context(start_service(settings)), provider


@pytest.fixture
def service(running):
    return running[0]


@pytest.fixture
def provider(running):
    provider = running[1]
    provider.respond = world_provider
    provider.calls.clear()
    return provider


def test_a_prediction_does_not_queue_behind_a_job_and_cancelling_stops_its_calls(service, provider):
    ready, go_on = service.run(FREE), threading.Event()
    provider.respond = lambda call: ("urgent" in str(call.body) or go_on.wait()) and world_provider(call)
    job = service.client.fit(**GRADED)
    until(lambda: len(provider.calls) == 8)

    assert service.client.predict(ready.id, "q0 urgent", samples=10).samples.used == 10
    service.client.cancel(job.id)
    time.sleep(0.3)  # Until the chains next look at their leases.
    go_on.set()

    until(lambda: service.client.job(job.id).usage.get("answer"))
    service.wait_for_slices()
    assert len(provider.calls) <= 10 + 4 * 16  # Of the 800 that the chains' first fits would make.


def test_reservations_do_not_stop_a_job_that_fits_its_budget(service, provider):
    # Room for only three calls at their worst, and for all of them as they turn out.
    job = service.run(GRADED | {"examples": ROWS[:20], "budget": {"max_tokens": 17_000}})

    assert (job.status, job.error) == ("succeeded", None)


def test_calls_whose_replies_are_lost_count_against_the_cap(service, provider):
    provider.respond = lambda call: Answer(b'{"choi')

    job = service.run(GRADED | {"budget": {"max_calls": 5}})

    assert (job.status, len(provider.calls)) == ("budget_exhausted", 5)


async def test_a_lost_call_is_tried_again_after_waits_that_double(monkeypatch):
    # Only a metered call skips its waits, because the servers on the same loop sleep too.
    sleep, real = AsyncMock(), asyncio.sleep
    monkeypatch.setattr("asyncio.sleep", lambda *given: (sleep if current_meter.get(None) else real)(*given))
    monkeypatch.setattr("random.random", lambda: 0)  # No jitter.
    model = Mock(send=AsyncMock(side_effect=Lost("no reply")))

    await ask_provider(model, [ChatRequest((Message("user", "Hello"),), 0)], Retries(attempts=4, backoff=0.5))

    assert [call.args for call in sleep.call_args_list] == [(0.5,), (1,), (2,)]


@pytest.mark.slow
def test_a_long_wait_that_the_provider_asks_for_is_kept(service, provider):
    provider.respond = lambda call: failure(429, "Slow down", headers={"Retry-After": 120})

    job = service.client.fit(**GRADED | {"examples": ROWS[:1]})
    until(lambda: len(provider.calls) >= 4)
    time.sleep(2.5)  # Two sweeps.

    assert ("Slow down" in service.client.job(job.id).waiting, len(provider.calls)) == (True, 4)
    service.client.cancel(job.id)


def test_cancelling_stops_the_retries_of_lost_calls(service, provider):
    go_on = threading.Event()
    provider.respond = lambda call: go_on.wait() and Answer(b'{"choi')
    job = service.client.fit(**GRADED | {"examples": ROWS[:2]})
    until(lambda: len(provider.calls) == 8)

    service.client.cancel(job.id)
    time.sleep(0.3)  # Until the chains next look at their leases.
    go_on.set()
    service.wait_for_slices()

    assert len(provider.calls) == 8
