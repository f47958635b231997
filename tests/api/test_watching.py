"""Events, metrics and logs."""

import json
import logging
from itertools import islice

from prometheus_client.parser import text_string_to_metric_families

from tests.support import world
from tests.support.service import scripted_service
from tests.support.waiting import until
from textual_bayes.common.telemetry import log_formatter


def events_of(service, job_id):
    with service.http.stream("GET", f"/jobs/{job_id}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in response.iter_lines():
            if line.startswith("event: "):
                kind = line.removeprefix("event: ")
            elif line.startswith("data: "):
                yield kind, json.loads(line.removeprefix("data: "))


def test_events_follow_a_job_to_its_end(service):
    job, seen = service.client.fit(**world.job(steps=100_000)), []

    for kind, data in events_of(service, job.id):
        seen.append((kind, data["status"], data["progress"]["done"]))
        if len(seen) == 3:
            service.client.cancel(job.id)

    assert {kind for kind, _, _ in seen[:-1]} == {"progress"}
    assert seen[0][2] < seen[2][2]
    assert seen[-1] == ("end", "cancelled", service.client.job(job.id).progress.done)
    assert [kind for kind, _ in events_of(service, job.id)] == ["end"]


def test_events_end_when_the_job_is_deleted(service):
    job = service.client.fit(**world.job(steps=100_000))
    events = events_of(service, job.id)
    next(events)

    service.client.delete(job.id)

    assert list(events)[-1][0] == "end"


def test_the_events_of_an_unknown_job_are_a_404(service):
    response = service.http.get("/jobs/unknown/events")

    assert response.status_code == 404
    assert response.json()["code"] == "NotFound"


def test_a_quiet_stream_is_kept_alive_and_a_caller_may_leave_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("fastapi.routing._PING_INTERVAL", 0.05)
    caplog.set_level(logging.INFO, "textual_bayes")
    with scripted_service(tmp_path, worker=False) as service:
        job = service.client.fit(**world.job())

        with service.http.stream("GET", f"/jobs/{job.id}/events") as response:
            lines = list(islice(response.iter_lines(), 4))
        until(lambda: "GET /jobs/{job}/events" in caplog.text)

    assert "no-store" in response.headers["cache-control"]
    assert lines[0] == "event: progress"
    assert lines[3].startswith(":")
    assert "A request failed" not in caplog.text


def test_metrics(service):
    job = service.run(world.job(moves={"guided": 1}))
    service.http.get("/jobs/some-name-that-must-not-become-a-label")

    text = service.http.get("/metrics").text

    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = {
        (sample.name.removeprefix("textual_bayes_"), *sample.labels.values()): sample.value
        for sample in samples
    }
    assert (values["jobs", "succeeded"], values["steps",], values["work", "waiting"]) == (1, 24, 0)
    assert values["job_calls", "critic"] == job.usage["critic"].calls
    assert values["request_seconds_count", "GET", "/jobs/{job}", "404"] >= 1
    assert "some-name" not in text


def test_log_lines_carry_the_request_and_the_job(service, caplog):
    caplog.set_level(logging.INFO, "textual_bayes")
    caplog.handler.setFormatter(log_formatter(as_json=True))

    response = service.http.post("/jobs", json=world.job(), headers={"X-Request-ID": "trace-1"})
    job = service.client.wait(response.json()["id"])
    service.wait_for_slices()  # A unit is logged after its end has been stored.
    forged = service.http.get(f"/jobs/{job.id}", headers={"X-Request-ID": 'x" admin="true'})

    lines = [json.loads(line) for line in caplog.text.splitlines()]
    [posted] = [line for line in lines if line.get("request_id") == "trace-1"]
    assert (posted["message"], posted["status"], posted["job_id"]) == ("POST /jobs", 202, job.id)
    assert {line["part"] for line in lines if line.get("stage") == "sample" and line["job_id"] == job.id} == {
        0,
        1,
    }
    assert (response.headers["x-request-id"], forged.headers["x-request-id"].isalnum()) == ("trace-1", True)


def test_an_unexpected_failure_shows_only_its_request_id(service, monkeypatch):
    monkeypatch.setattr(service.backend.storage.jobs, "describe", lambda reference: 1 / 0)

    response = service.http.get("/jobs/any")

    assert response.status_code == 500
    assert response.json()["detail"].endswith(response.headers["x-request-id"])
