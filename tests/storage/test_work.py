"""Leases and fencing. A lease of no seconds stands for one that has run out."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from tests.support import world
from tests.support.core import make_target, state_at
from textual_bayes.runtime.submission import draft_job
from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.state import Record
from textual_bayes.schemas.requests import JobSpec
from textual_bayes.storage.records import Unit
from textual_bayes.storage.tables import metadata
from textual_bayes.storage.work import LeaseLost
from textual_bayes.usage import Usage

STATE = state_at("a b", make_target())
RECORD = Record(move="regrow", name="system", proposal="a", outcome="rejected")


@pytest.fixture
def job_id(storage):
    return storage.jobs.create(draft_job(JobSpec(**world.job(), name="named")))


@pytest.fixture
def chain(storage, job_id):
    storage.work.finish(storage.work.claim(Unit(job_id, "prepare", 0), 60))
    return Unit(job_id, "sample", 0)


def test_stages_open_one_after_another(storage, job_id):
    assert storage.work.claim(Unit(job_id, "sample", 0), 60) is None

    seen = []
    while units := storage.work.take_due(0):
        seen.append([(unit.stage, unit.part) for unit in units])
        storage.work.finish(storage.work.claim(units[0], 60))

    assert seen == [[("prepare", 0)], [("sample", 0), ("sample", 1)], [("sample", 1)], [("summarise", 0)]]
    assert storage.jobs.get("named").status == "succeeded"


def test_of_many_claims_one_wins(storage, chain):
    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda _: storage.work.claim(chain, 60), range(8)))

    assert sum(lease is not None for lease in leases) == 1


def test_a_worker_that_wakes_after_its_lease_writes_nothing(storage, chain):
    stale = storage.work.claim(chain, 0)
    storage.work.save_step(stale, 1, STATE, RECORD)

    fresh = storage.work.claim(chain, 60)

    assert (fresh.position, fresh.state) == (1, STATE)
    for write in (
        lambda: storage.work.save_step(stale, 2, STATE, RECORD),
        lambda: storage.work.renew(stale, 60),
        lambda: storage.work.release(stale, woken=True),
        lambda: storage.work.finish(stale),
        lambda: storage.work.stop_job(stale, "failed", "late"),
    ):
        with pytest.raises(LeaseLost):
            write()
    storage.work.save_step(fresh, 2, STATE, RECORD)
    steps = storage.steps.steps(chain.job_id, Schedule(0, 2), limit=10).items
    assert [(step.step, step.record) for step in steps] == [(1, RECORD), (2, RECORD)]


def test_a_renewed_lease_keeps_others_out(storage, chain):
    storage.work.renew(storage.work.claim(chain, 0), 60)

    assert storage.work.claim(chain, 60) is None


def test_the_sweeper_takes_only_what_nobody_holds_or_has_just_queued(storage, chain):
    other = chain._replace(part=1)
    assert storage.work.take_due(60, ["another job"]) == []
    assert storage.work.take_due(60) == [chain, other]
    assert storage.work.take_due(60) == []

    storage.work.claim(chain, 60)
    storage.work.claim(other, 0)

    assert storage.work.take_due(60) == [other]


def test_claims_without_progress_count_as_crashes(storage, chain):
    leases = [storage.work.claim(chain, 0) for _ in range(3)]
    storage.work.save_step(leases[-1], 1, STATE, RECORD)

    assert [lease.crashes for lease in [*leases, storage.work.claim(chain, 0)]] == [0, 1, 2, 0]


def test_deleting_a_job_refuses_its_step_in_flight_and_leaves_nothing(storage, chain):
    lease = storage.work.claim(chain, 60)
    storage.work.save_step(lease, 1, STATE, RECORD)
    storage.spending.record(chain.job_id, {"critic": Usage(calls=1)})

    storage.jobs.delete(chain.job_id)

    storage.spending.record(chain.job_id, {"critic": Usage(calls=1)})
    with pytest.raises(LeaseLost):
        storage.work.save_step(lease, 2, STATE, RECORD)
    with storage.database.reading() as connection:
        assert {
            connection.scalar(select(func.count()).select_from(table)) for table in metadata.sorted_tables
        } == {0}
