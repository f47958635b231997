"""Estimates before a job, and daily caps across jobs."""

from datetime import UTC, datetime
from unittest.mock import AsyncMock, Mock

import pytest

from tests.api.conftest import PRICES
from tests.support import world
from tests.support.answerers import Wordy
from tests.support.core import Spy
from tests.support.loop import sync
from tests.support.service import scripted_service
from textual_bayes import Client
from textual_bayes.errors import BudgetExhausted, InvalidInput
from textual_bayes.models import budgets
from textual_bayes.models.budgets import Account, Budget
from textual_bayes.models.chat import ChatRequest, Completion, Message
from textual_bayes.models.http import Retries
from textual_bayes.models.metering import HostedChat, Meter
from textual_bayes.settings import Price

LONG = world.job(steps=5000, moves={"guided": 1})


@pytest.mark.parametrize(
    "sampler",
    [
        {},
        {"likelihood": "graded"},
        {"likelihood": "reasoned", "beta": 1, "warmup": 0, "moves": {"rewrite": 1}},
        {"likelihood": "graded", "batch_size": 2, "moves": {"hosted": 1, "regrow": 1}},
    ],
)
def test_an_estimate_spends_nothing_and_is_a_little_above_the_real_calls(service, sampler):
    body = world.job(**{"chains": 4, "warmup": 20, "steps": 60} | sampler)
    service.backend.models.scripted_chat = chat = Spy(world.WorldChat())

    estimate = service.client.estimate(**body)
    assert (chat.requests, list(service.client.jobs())) == ([], [])
    job = service.run(body)

    assert job.estimate == estimate
    assert 0.5 * estimate.calls < len(chat.requests) <= estimate.calls
    assert estimate.usd == pytest.approx(sum(used.usd for used in estimate.usage.values())) != 0


def test_an_estimate_warns_of_a_small_budget_and_does_not_guess_a_price(service):
    unpriced = service.client.estimate(
        **LONG | {"models": {"answer": "openai/new"}, "budget": {"max_calls": 10}}
    )
    local = service.client.estimate(**LONG | {"models": {}, "budget": {"max_calls": 10}})

    [over_budget, too_few] = unpriced.warnings
    assert unpriced.usd is None
    assert over_budget.startswith("budget.")
    assert too_few.startswith("A job needs 40")
    assert (local.calls, local.usd, local.warnings) == (0, 0, [too_few])


def test_an_estimate_warns_of_chains_that_would_not_vote(service):
    [warning, too_few] = service.client.estimate(**world.job(chains=12)).warnings

    assert warning.startswith("only 10 of the 12 chains will vote")
    assert too_few.startswith("A job needs 40")


def test_a_known_model_needs_no_price_in_the_settings(service):
    body = LONG | {"models": {"answer": "openai/gpt-6-sol"}, "budget": {"max_usd": 0.3}}
    service.backend.models.scripted_chat = Wordy()

    job = service.run_to_rest(body)

    assert job.estimate.usd > 0
    assert (job.status, "max_usd" in job.error) == ("budget_exhausted", True)
    assert 0 < dollars(job) <= 0.3


def dollars(*jobs):
    return sum(used.usd for job in jobs for used in job.usage.values())


def test_a_keys_daily_cap_holds_over_its_jobs_and_predictions_until_tomorrow(tmp_path, monkeypatch):
    keys = {"team": {"key": "capped", "daily_usd": 0.3}, "admin": {"key": "free"}}
    with (
        scripted_service(tmp_path, chat=Wordy(), prices=PRICES, keys=keys) as service,
        Client(service.url, "capped") as team,
        Client(service.url, "free") as admin,
    ):
        ready = admin.wait(admin.fit(**world.job()).id)
        jobs = [team.wait(job.id) for job in [team.fit(**LONG), team.fit(**LONG)]]
        service.wait_for_slices()
        jobs = [team.job(job.id) for job in jobs]

        assert all("today's cap of the key 'team'" in job.error for job in jobs)
        assert 0 < dollars(*jobs) <= 0.3
        with pytest.raises(BudgetExhausted):
            team.predict(ready.id, "q0", context="long " * 50_000)
        with pytest.raises(InvalidInput, match="no price in the settings, which this key's daily cap needs"):
            team.fit(**LONG | {"models": {"answer": "openai/new"}})
        assert admin.predict(ready.id, "q0", samples=20).samples.used == 20

        monkeypatch.setattr(
            budgets, "datetime", type("Tomorrow", (), {"now": lambda zone: datetime(2999, 1, 1, tzinfo=UTC)})
        )
        assert team.predict(ready.id, "q0", samples=10).samples.used == 10


@pytest.mark.parametrize("keys", [{}, {"team": {"key": "secret"}}], ids=["no keys", "a named key"])
def test_the_daily_cap_covers_callers_with_none_of_their_own(tmp_path, keys):
    with scripted_service(tmp_path, chat=Wordy(), prices=PRICES, keys=keys, daily_usd=0.3) as service:
        job = service.run_to_rest(LONG)

    assert (job.status, "today's cap of the key" in job.error) == ("budget_exhausted", True)
    assert 0 < dollars(job) <= 0.3


def test_a_providers_daily_cap_holds_whoever_calls(tmp_path):
    providers = {"openai": {"base_url": "http://127.0.0.1", "daily_usd": 0.3}}
    with scripted_service(tmp_path, chat=Wordy(), prices=PRICES, providers=providers) as service:
        job = service.run_to_rest(LONG)

    assert (job.status, "today's cap of the provider 'openai'" in job.error) == ("budget_exhausted", True)
    assert 0 < dollars(job) <= 0.3


@pytest.mark.slow
def test_lowering_a_keys_cap_reins_in_the_jobs_that_it_has_posted(tmp_path):
    with (
        scripted_service(tmp_path, False, prices=PRICES, api_keys="key") as service,
        Client(service.url, "key") as client,
    ):
        job = client.fit(**LONG)

    with (
        scripted_service(tmp_path, prices=PRICES, api_keys="key", daily_usd=0) as service,
        Client(service.url, "key") as client,
    ):
        job = client.wait(job.id)

    assert (job.status, dollars(job)) == ("budget_exhausted", 0)


@pytest.mark.parametrize(("max_usd", "is_marked"), [(0.0055, False), (0.0065, True)])
def test_a_budget_without_room_to_write_to_the_cache_still_pays_for_the_call(service, max_usd, is_marked):
    # The call can cost $0.005, and $0.001 more if it is written to the cache.
    request = ChatRequest((Message("system", "x" * 4000), Message("user", "q0")), 0, shared_messages=1)
    provider, ledger = Mock(send=AsyncMock(return_value=Completion("fine"))), service.backend.models.ledger
    chat = HostedChat(lambda: provider, "answer", 250, Retries(), Price(input=1, output=4), ledger=ledger)

    with Meter(budget=Account(f"job {max_usd}", "the budget", Budget(max_usd=max_usd))).counting():
        [reply] = sync(chat.complete([request]))

    assert reply.text == "fine"
    assert bool(provider.send.call_args.args[0].shared_messages) == is_marked
