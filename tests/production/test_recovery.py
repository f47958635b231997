"""After each kind of disturbance, a job recovers unaided, to exactly the steps of an undisturbed run."""

import json
import random
import signal
import time
from collections import Counter

import pytest
from redis import Redis

from tests.support import world
from tests.support.servers import Answer, failure, world_provider
from tests.support.service import scripted_service
from tests.support.waiting import until

pytestmark = pytest.mark.slow

BODY = world.job(
    chains=4,
    warmup=2,
    steps=14,
    beta=1,
    likelihood="reasoned",
    moves={"rewrite": 1, "guided": 1, "regrow": 1},
)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("home")) as service:
        return list(service.client.steps(service.run(BODY).id))


@pytest.fixture
def ends_undisturbed(cluster, undisturbed):
    def check(job):
        job = cluster.client.wait(job.id)
        assert (job.status, job.error) == ("succeeded", None)
        assert list(cluster.client.steps(job.id)) == undisturbed
        assert len(undisturbed) == 4 * 16

    return check


def test_workers_killed(cluster, ends_undisturbed):
    workers = cluster.start_workers(2)
    job, go_on = cluster.hold_midway(BODY)

    for worker in workers:
        worker.kill()
    go_on.set()
    cluster.start_workers()

    ends_undisturbed(job)


def test_redis_restarted_empty(cluster, ends_undisturbed):
    cluster.start_workers(concurrency=1)  # So that three chains exist only as messages.
    job, go_on = cluster.hold_midway(BODY)
    assert cluster.api.backend.broker.backlog() > 0

    cluster.redis.stop()
    go_on.set()
    cluster.redis.start()

    ends_undisturbed(job)


def test_postgres_restarted(cluster, ends_undisturbed):
    [worker] = cluster.start_workers(concurrency=4)
    job, go_on = cluster.hold_midway(BODY)

    cluster.postgres.stop()
    try:
        go_on.set()
        worker.expect("Left the work to the sweeper")
        refused = cluster.api.http.get(f"/jobs/{job.id}")
    finally:
        cluster.postgres.start()

    ends_undisturbed(job)
    assert (refused.status_code, "database is unavailable" in refused.text) == (503, True)
    assert "not-for-logs" not in refused.text + worker.output


def test_surrogate_down_for_a_while(cluster, ends_undisturbed):
    cluster.start_workers()
    job, go_on = cluster.hold_midway(BODY)

    cluster.stop_surrogate()
    go_on.set()
    assert "cannot reach the surrogate" in until(lambda: cluster.client.job(job.id).waiting)
    time.sleep(3)  # Longer than a lease.
    cluster.start_surrogate()

    ends_undisturbed(job)


def test_tasks_delivered_twice(cluster, ends_undisturbed):
    cluster.start_workers(2, concurrency=6, lease_seconds=60)
    job, go_on = cluster.hold_midway(BODY)

    cluster.api.backend.broker.publish(20)
    go_on.set()
    cluster.api.backend.broker.publish(20)

    ends_undisturbed(job)
    assert max(Counter(json.dumps(call.body) for call in cluster.provider.calls).values()) == 1


def test_worker_paused_past_its_lease(cluster, ends_undisturbed):
    [paused] = cluster.start_workers(concurrency=4)
    job, go_on = cluster.hold_midway(BODY)

    paused.send_signal(signal.SIGSTOP)
    go_on.set()
    before = Counter(step.chain for step in cluster.client.steps(job.id))
    cluster.start_workers()
    # It may hold only one lease, which is surely lost only once every chain has moved on.
    until(lambda: len(Counter(step.chain for step in cluster.client.steps(job.id)) - before) == 4)
    paused.send_signal(signal.SIGCONT)

    ends_undisturbed(job)
    paused.expect("Dropped the step in flight")


def test_a_worker_that_is_told_to_stop_ends_its_steps_and_hands_its_leases_back(cluster, ends_undisturbed):
    [worker] = cluster.start_workers(concurrency=4, lease_seconds=3600)
    job, go_on = cluster.hold_midway(BODY)

    worker.terminate()
    worker.expect("Stopping")
    go_on.set()
    assert worker.wait(60) == 0
    cluster.start_workers()

    ends_undisturbed(job)
    assert max(Counter(json.dumps(call.body) for call in cluster.provider.calls).values()) == 1


def test_a_fifth_of_provider_calls_failing(cluster, ends_undisturbed, tmp_path):
    (tmp_path / "config.toml").write_text("[providers.openai]\ntimeout_seconds = 0.5")
    rng, failed = random.Random(0), []
    faults = {
        "429": lambda: failure(429, headers={"Retry-After-Ms": 10}),
        "500": lambda: failure(500),
        "time-out": lambda: time.sleep(1) or failure(504),
        "broken body": lambda: Answer(b'{"choices": [{"mess'),
    }

    def respond(call):
        if rng.random() >= 0.2:
            return world_provider(call)
        failed.append(kind := rng.choice(list(faults)))
        return faults[kind]()

    cluster.provider.respond = respond
    cluster.start_workers(concurrency=4, config=tmp_path / "config.toml")

    ends_undisturbed(cluster.client.fit(**BODY))
    assert set(failed) == set(faults)
    assert len(failed) / len(cluster.provider.calls) == pytest.approx(0.2, abs=0.06)


def test_a_chain_that_always_kills_its_worker_fails_its_job(cluster):
    def is_calling():  # Each worker has its own key, since a killed one's calls may still arrive.
        return any(call.headers["authorization"] == f"Bearer key-{killed}" for call in cluster.provider.calls)

    cluster.provider.respond = lambda call: time.sleep(1) or failure(500)
    job, killed = cluster.client.fit(**world.job(chains=1, beta=1, likelihood="graded")), 0

    while True:
        cluster.env["OPENAI_API_KEY"] = f"key-{killed}"
        [worker] = cluster.start_workers(lease_seconds=1)
        until(lambda: is_calling() or not cluster.client.job(job.id).is_active)
        if not is_calling():
            break
        worker.kill()
        worker.wait()
        killed += 1

    job = cluster.client.job(job.id)
    assert (job.status, killed) == ("failed", 5)
    assert "crashed 5 times in a row: its worker died" in job.error


def test_a_redis_error_that_is_no_lost_connection(cluster, ends_undisturbed):
    [worker] = cluster.start_workers()

    with Redis.from_url(cluster.redis.url) as redis:  # What a failover does to a waiting client.
        until(lambda: [each for each in redis.client_list() if redis.client_unblock(each["id"], error=True)])

    worker.expect("being started again")
    ends_undisturbed(cluster.client.fit(**BODY))
