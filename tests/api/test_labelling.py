"""Labelling many rows, through the real API and worker."""

import csv
import itertools
import threading
import time
from collections import Counter

import pytest

from tests.support import hosted, world
from tests.support.servers import completion, content_text, failure
from tests.support.waiting import until
from textual_bayes.errors import Conflict, InvalidInput
from textual_bayes.jobs.labelling.phases import Labeller

CALLS_A_ROW = 2


@pytest.fixture(scope="module")
def _stand(tmp_path_factory):
    prices = {"openai/answerer": {"input": 1, "output": 4}}
    # Each slice is over before it has begun, as on a machine that is overloaded.
    settings = {"prices": prices, "retry_attempts": 2, "slice_seconds": 0.001}
    with hosted.hosted_service(
        tmp_path_factory.mktemp("home"), options={"concurrency": 4}, **settings
    ) as stand:
        service, provider = stand
        job = service.run(hosted.job(voting={"samples": CALLS_A_ROW, "early_stop": False}))
        yield service, provider, job


@pytest.fixture
def service(_stand):
    return _stand[0]


@pytest.fixture
def client(service):
    yield service.client
    for run in service.client.labellings():
        service.client.delete(run)


@pytest.fixture
def provider(_stand):
    _stand[1].calls.clear()
    yield _stand[1]
    _stand[1].respond = hosted.right


@pytest.fixture
def job(_stand):
    return _stand[2]


def questions(count):
    return [row["input"] for row in world.rows(count, 1000)]


def asked(call):
    return content_text(call.body["messages"][-1]["content"])


def assert_all_right(client, run, texts):
    assert run.status == "succeeded", run.error
    labels = list(client.labels(run))
    assert [each.row for each in labels] == list(range(1, len(texts) + 1))
    assert [each.answer for each in labels] == list(map(world.right_answer, texts))


def test_rows_get_what_predict_gives_at_the_estimated_cost(client, provider, job, monkeypatch):
    monkeypatch.setattr("textual_bayes.client.labelling.PAGE_ROWS", 15)
    texts = questions(40)

    estimate = client.estimate_labelling("openai", texts)
    run = client.wait(client.label("openai", texts))

    assert_all_right(client, run, texts)
    assert run.usage["answer"].calls == len(provider.calls) == estimate.calls == 40 * CALLS_A_ROW
    assert run.usage["answer"].usd == pytest.approx(estimate.usd, rel=0.7)
    assert (run.counts.answered, run.progress.done, run.job) == (40, 40, job.id)
    first, live = next(client.labels(run)), client.predict("openai", texts[0], seed=0, store=False)
    assert (first.confidence, first.abstain, first.calibrated) == (live.confidence, live.abstain, True)
    assert client.live("openai").predictions == 0


def test_the_same_rows_are_not_paid_for_twice(client, provider):
    texts = questions(5)
    first = client.wait(client.label("openai", texts))

    again = client.label("openai", [{"id": number, "text": text} for number, text in enumerate(texts)])
    other = client.wait(client.label("openai", texts[::-1]))

    assert again.id == first.id != other.id
    assert len(provider.calls) == 10 * CALLS_A_ROW


def test_a_bad_row_gets_an_error_in_its_place(client, provider, tmp_path):
    good = questions(20)
    texts = [*good[:2], "", "q7001", "nul\x00", "q7002", "q7003", "q7004", "q7005", *good[2:]]
    faults = {
        "q7001": failure(400, "too long", code="context_length_exceeded"),
        "q7002": failure(500, "oops"),
        "q7003": failure(400, "Bad Request"),
        "q7004": completion(""),
        "q7005": completion(""),
    }
    faults["q7004"].body["choices"][0]["finish_reason"] = "content_filter"
    faults["q7005"].body["choices"][0]["message"]["refusal"] = "I cannot help"
    provider.respond = lambda call: (
        next((each for text, each in faults.items() if text in asked(call)), None) or hosted.right(call)
    )

    run = client.wait(client.label("openai", texts))
    client.save_labels(run, texts, tmp_path / "out.csv")

    rows = list(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig")))
    assert [row["input"] for row in rows] == texts
    causes = "is empty", "too long", "U+0000", "oops", "Bad Request", "content_filter", "I cannot help"
    for row, cause in zip(rows[2:9], causes, strict=True):
        assert cause in row["error"]
        assert (row["answer"], row["abstain"]) == ("", "True")
    assert [row["answer"] for row in rows if not row["error"]] == list(map(world.right_answer, good))
    assert (run.counts.answered, run.counts.errors) == (20, 7)

    provider.respond = hosted.right
    provider.calls.clear()
    resumed = client.resume(run)
    run = client.wait(resumed)

    assert 22 <= resumed.progress.done <= run.progress.done == 27
    assert (run.counts.answered, run.counts.errors, len(provider.calls)) == (25, 2, 5 * CALLS_A_ROW)
    with pytest.raises(Conflict, match="nothing to resume"):
        client.resume(run)


@pytest.mark.parametrize("start", [0, 3])
def test_a_provider_that_rejects_everything_stops_it_without_blaming_the_rows(
    service, client, provider, start
):
    texts, counter = questions(20), itertools.count()
    provider.respond = lambda call: hosted.right(call) if next(counter) < start else failure(400, "Bad")
    failed = client.wait(client.label("openai", texts))
    service.wait_for_slices()  # A unit that found the provider well would blame the rows that it rejected.
    provider.respond = hosted.right
    run = client.wait(client.label("openai", texts))

    assert failed.status == "failed"
    assert "rejects every input" in failed.error
    assert_all_right(client, run, texts)
    assert run.counts.answered == 20


def test_rejected_rows_get_errors_even_if_no_row_has_been_answered(client, provider):
    provider.respond = lambda call: failure(400, "Bad") if "q10" in asked(call) else completion("Yes")

    assert client.wait(client.label("openai", questions(10))).counts.errors == 10


@pytest.mark.parametrize(
    "fault",
    [failure(503, "down"), failure(429, "slow down", {"Retry-After": "0.01"})],
    ids=["outage", "limit"],
)
@pytest.mark.parametrize("start", [0, 21])
def test_it_waits_out_a_fault_and_pays_for_no_call_twice(client, provider, fault, start, monkeypatch):
    monkeypatch.setattr("textual_bayes.workers.runner.FIRST_CONTACT_SECONDS", 0)
    texts, counter, is_over, paid = questions(32), itertools.count(), threading.Event(), Counter()

    def respond(call):
        if next(counter) >= start and not is_over.is_set():
            return fault
        paid[asked(call), call.body["seed"]] += 1
        return hosted.right(call)

    provider.respond = respond
    run = client.label("openai", texts)
    until(lambda: client.labelling(run.id).waiting)
    is_over.set()

    assert_all_right(client, client.wait(run), texts)
    # A row that was answered may be asked again, to tell an outage from a row that breaks the model.
    assert sum(paid.values()) <= (len(texts) + 2) * CALLS_A_ROW


def test_a_budget_stops_it_and_a_larger_one_goes_on(client, provider):
    texts = questions(40)

    stopped = client.wait(client.label("openai", texts, budget={"max_calls": 30}))
    spent, kept = len(provider.calls), len(list(client.labels(stopped)))
    run = client.wait(client.label("openai", texts, budget={"max_calls": 100}))

    assert stopped.status == "budget_exhausted"
    assert "budget.max_calls is 30" in stopped.estimate.warnings[0]
    assert spent <= 30
    assert kept >= 12
    assert run.id == stopped.id
    assert_all_right(client, run, texts)
    assert len(provider.calls) <= 40 * CALLS_A_ROW + 2


def test_all_that_a_budget_paid_for_is_stored_by_the_time_it_stops(client, provider, monkeypatch):
    save, savers = Labeller.save, itertools.count()

    def save_late(self):
        if next(savers) == 0:  # The first slice to meet the cap lags behind the others.
            time.sleep(0.5)
        save(self)

    monkeypatch.setattr(Labeller, "save", save_late)
    monkeypatch.setattr("textual_bayes.jobs.labelling.phases.GRACE_SECONDS", 60)
    stopped = client.wait(client.label("openai", questions(40), budget={"max_calls": 8}))

    assert (stopped.status, stopped.progress.done) == ("budget_exhausted", 8 // CALLS_A_ROW)
    assert stopped.usage["answer"].calls == len(provider.calls) == 8


def test_a_new_budget_does_not_pay_again_for_the_rows_in_hand(client, provider, monkeypatch):
    monkeypatch.setattr("textual_bayes.jobs.labelling.phases.GRACE_SECONDS", 60)
    texts, go_on = questions(16), threading.Event()
    provider.respond = lambda call: go_on.wait() and hosted.right(call)
    try:
        client.label("openai", texts, budget={"max_calls": 100})
        until(lambda: len(provider.calls) == 4)
        run = client.label("openai", texts, budget={"max_calls": 200})
        until(lambda: client.labelling(run.id).status == "running")
    finally:
        go_on.set()

    assert_all_right(client, client.wait(run), texts)
    assert len(provider.calls) == 16 * CALLS_A_ROW


def test_the_estimate_is_of_the_labelling_that_would_go_on_until_that_is_cancelled(client, provider, job):
    texts, document = questions(6), client.export_posterior(job.id)
    document["config"]["name"] = "moving"
    old = client.import_posterior(document)
    stopped = client.wait(client.label("moving", texts, budget={"max_calls": 2 * CALLS_A_ROW}))
    client.promote(client.import_posterior(document))

    rest = client.estimate_labelling("moving", texts)
    client.cancel(stopped)
    fresh = client.estimate_labelling("moving", texts)

    assert rest.calls == (6 - stopped.progress.done) * CALLS_A_ROW < fresh.calls == 6 * CALLS_A_ROW
    assert f"goes on with job {old.id}" in rest.warnings[1]
    assert not fresh.warnings


def test_a_bad_key_stops_it_without_blaming_the_rows(client, provider):
    texts = questions(20)
    provider.respond = lambda call: failure(401, "bad key")
    failed = client.wait(client.label("openai", texts))
    provider.respond = hosted.right

    assert (failed.status, failed.progress.done) == ("failed", 0)
    assert "bad key" in failed.error
    assert_all_right(client, client.wait(client.label("openai", texts)), texts)


def test_it_keeps_its_calibration_and_leaves_room_for_live_predictions(client, provider, job):
    texts, go_on = questions(40), threading.Event()
    provider.respond = lambda call: (("q10" not in asked(call)) or go_on.wait()) and hosted.right(call)
    run = client.label("openai", texts)
    try:
        until(lambda: len(provider.calls) == 4)  # Every call that the provider allows is hanging.
        assert client.predict("openai", "q2", store=False).answer == world.right_answer("q2")
        client.cancel(run)
    finally:
        go_on.set()
    until(lambda: client.labelling(run.id).progress.done)  # What was in flight is kept.
    newer = client.wait(client.recalibrate(job.id, max_error=0.2, promote=True))
    try:
        with pytest.raises(Conflict, match=run.id):
            client.delete(client.calibration(run.calibration))
        ended = client.wait(client.resume(run))
        fresh = client.wait(client.label("openai", texts))
    finally:
        client.promote(client.calibration(run.calibration))

    assert (ended.counts.answered, fresh.calibration) == (40, newer.id)
    assert fresh.id != run.id


def test_a_model_that_changes_meanwhile_is_named(client, provider):
    provider.respond = lambda call: hosted.right(call, "answerer-2")

    run = client.wait(client.label("openai", questions(3)))

    assert [each.abstain_reason for each in client.labels(run)] == ["model_changed"] * 3
    [warning] = run.warnings
    assert "answerer-2 answered" in warning


def test_pages_come_in_order_and_may_come_twice(service, client, provider):
    def send(first, *texts):
        return service.http.post(
            f"/labellings/{id}/rows", json={"first": first, "rows": [{"input": each} for each in texts]}
        )

    id = service.http.post("/labellings", json={"job": "openai", "rows": 4}).json()["id"]

    assert send(1, "q1", "q2").json()["received"] == send(1, "q1", "q2").json()["received"] == 2
    assert "needs row 3 next" in send(4, "q4").json()["detail"]
    assert "has no row 5" in send(3, "q3", "q4", "q5").json()["detail"]
    assert (client.labelling(id).stage, provider.calls) == ("upload", [])
    send(2, "q2", " ", "q4")
    labels = list(client.labels(client.wait(client.labelling(id))))
    assert [each.error for each in labels] == [None, None, "input: must not be blank", None]


def test_labels_are_not_saved_beside_other_rows(client, tmp_path):
    run = client.wait(client.label("openai", questions(3)))

    with pytest.raises(InvalidInput, match="not the rows"):
        client.save_labels(run, questions(3)[::-1], tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())
