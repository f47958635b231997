"""What many jobs, workers and callers share."""

import json
import threading
import time

import pytest

from tests.support import world
from tests.support.servers import world_provider
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_predict_answers_while_the_workers_are_busy_and_while_the_broker_is_down(cluster):
    cluster.start_workers(concurrency=1)
    ready = cluster.api.run(world.job())
    busy, go_on = cluster.hold_midway(world.job(chains=1, steps=40, moves={"guided": 1}, feedback_examples=1))
    cluster.provider.respond = world_provider

    assert cluster.client.predict(ready.id, "q0", samples=10).samples.used == 10
    cluster.redis.stop()
    assert cluster.client.predict(ready.id, "q0", samples=10).samples.used == 10
    posted = cluster.client.fit(**world.job())
    readiness = cluster.api.http.get("/readyz")

    assert readiness.status_code == 503
    assert readiness.json()["checks"] == {"database": True, "broker": False, "surrogate": True}
    cluster.redis.start()
    go_on.set()
    assert [cluster.client.wait(job.id).status for job in (busy, posted)] == ["succeeded"] * 2
    assert cluster.api.http.get("/readyz").status_code == 200


def test_a_small_job_is_not_starved_behind_a_large_one(cluster):
    cluster.start_workers(concurrency=2)
    large = cluster.client.fit(**world.job(chains=256, steps=100_000, moves={"regrow": 1}))
    until(lambda: cluster.client.job(large.id).progress.done)

    small = cluster.api.run(world.job(moves={"regrow": 1}))

    cluster.client.cancel(large.id)
    turns = {step.chain for step in cluster.client.steps(large.id)}
    print(f"the small job ended after {len(turns)} of the large job's 256 chains had had a turn")
    assert small.status == "succeeded"
    assert len(turns) < 200  # In a plain queue, it would wait for all 256 at each of its three stages.


def test_a_rate_limit_and_a_budget_hold_across_workers(cluster, tmp_path):
    (tmp_path / "config.toml").write_text("[providers.openai]\nrequests_per_minute = 1200")
    arrivals, lock = [], threading.Lock()

    def respond(call):
        with lock:
            arrivals.append(time.monotonic())
        return world_provider(call)

    cluster.provider.respond = respond
    workers = cluster.start_workers(2, concurrency=4, config=tmp_path / "config.toml")
    start = time.monotonic()

    job = cluster.api.run(world.job(chains=8, steps=99, moves={"guided": 1}) | {"budget": {"max_calls": 120}})

    assert job.status == "budget_exhausted"
    assert job.estimate.warnings[0].startswith("budget.max_calls is 120")
    assert 100 < len(arrivals) <= 120
    # Twenty a second, after a burst of a second's worth. A slow machine can only make this truer.
    assert all(count <= 20 * (arrival - start + 1) + 1 for count, arrival in enumerate(arrivals, start=1))
    until(lambda: any("max_calls" in worker.output for worker in workers))  # The stop is stored first.
    lines = [json.loads(line) for worker in workers for line in worker.output.splitlines()]
    assert any(line.get("job_id") == job.id and "max_calls" in line["message"] for line in lines)
