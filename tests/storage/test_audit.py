"""The audit's draw, and what listing costs among many predictions."""

from contextlib import closing
from random import Random

from sqlalchemy import bindparam, event, select, update

from tests.storage.test_leases import create_job
from tests.support.traffic import store_predictions
from textual_bayes.storage import Storage
from textual_bayes.storage.tables import predictions


def store_with_seeded_lots(storage, job, count, seed):
    store_predictions(storage, job, count)
    with storage.database.writing() as connection:
        latest = list(connection.scalars(select(predictions.c.id).order_by(predictions.c.id)))[-count:]
        random = Random(seed)
        lots = [{"own": each, "lot": random.random()} for each in latest]
        connection.execute(update(predictions).where(predictions.c.id == bindparam("own")), lots)
    return set(latest)


def test_reviewing_every_abstention_first_does_not_skew_the_audit(storage):
    job, store = storage.jobs.get(create_job(storage)), storage.predictions
    store_with_seeded_lots(storage, job, 1000, seed=0)
    with storage.database.writing() as connection:
        connection.execute(update(predictions).where(predictions.c.abstain).values(targets=["no"]))

    drawn = store.draw(job, 160)
    assert store.count_audited(job.id) < 5
    for each in drawn:
        store.label(each.id, ["yes"], True)

    reported = store.with_targets(job.id, 1000)
    audit = [each.targets for each in reported if each.audited]
    assert len(reported) == 360
    assert 0.14 < audit.count(("no",)) / len(audit) < 0.26  # A fifth of the traffic abstained.
    assert all(each.audited for each in store.with_targets(job.id, len(audit)))
    strata = store.strata(job, audit_only=True)[None]
    assert (sum(each.labelled for each in strata), sum(each.right for each in strata)) == (len(audit), 160)


def test_later_traffic_joins_the_audit_without_undoing_it(storage):
    job, store = storage.jobs.get(create_job(storage)), storage.predictions
    store_with_seeded_lots(storage, job, 200, seed=0)
    for each in store.draw(job, 20):
        store.label(each.id, ["yes"], True)

    later = store_with_seeded_lots(storage, job, 200, seed=1)
    drawn = store.draw(job, 20)

    assert store.count_audited(job.id) == 20
    assert sum(each.id in later for each in drawn) >= 15


def test_reviewing_takes_no_more_work_for_more_predictions(tmp_path):
    with closing(Storage(f"sqlite:///{tmp_path}/test.db")) as storage:
        job, store, instructions = storage.jobs.get(create_job(storage)), storage.predictions, []

        @event.listens_for(storage.database.engine, "checkout")
        def count_instructions(connection, *_):
            connection.set_progress_handler(lambda: instructions.append(1), 10)

        def work_after(more, graded):
            store_predictions(storage, job, more, graded)
            instructions.clear()
            for filters in ({}, {"abstain": True, "feedback": False}, {"feedback": True}, {"correct": False}):
                store.page(job, 5, **filters)
            store.label(store.draw(job, 1)[0].id, ["yes"], True)
            store.page(job, 5, audit=True)
            store.audited(job, 20)
            assert store.count_waiting(job.id, 10) == 10
            return len(instructions)

        few = work_after(200, graded=10)
        assert work_after(4000, graded=0) < 1.5 * few
