"""A job's status and the work that it opens, for use inside a transaction.

A transaction that touches a job and its work locks the job first, so that two cannot deadlock.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Select, and_, select, update

from textual_bayes.schemas.replies import ACTIVE, Status
from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import AnyRow, jobs, names, now, work
from textual_bayes.text import storable


def lock_job(connection: Connection, job_id: str) -> AnyRow | None:
    # `key_share` still lets other transactions insert rows that refer to the job.
    query = select(*jobs.c["id", "kind", "status", "stage", "config"]).where(jobs.c.id == job_id)
    return connection.execute(query.with_for_update(key_share=True)).first()


def end_job(connection: Connection, job_id: str, status: Status, error: str | None = None) -> None:
    ending = {"status": status, "error": error and storable(error), "finished_at": now()}
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(ending))
    revoke_leases(connection, job_id)


def revoke_leases(connection: Connection, job_id: str) -> None:
    """The steps in flight will be refused, and every unit is free to be claimed afresh."""
    connection.execute(
        update(work)
        .where(work.c.job_id == job_id, ~work.c.done)
        .values(fence=work.c.fence + 1, free_at=0, woken_at=0, crashes=0, fault=None, fault_since=None)
    )


def point_name(database: Database, connection: Connection, name: str, job_id: str) -> None:
    statement = database.upsert(names).values(name=name, job_id=job_id)
    connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_={"job_id": job_id}))


def open_work(*columns: Any, job_ids: Collection[str] | None = None) -> Select[*tuple[Any, ...]]:
    """The unfinished units in the current stage of active jobs."""
    query = (
        select(*columns)
        .select_from(work)
        .join(jobs, and_(jobs.c.id == work.c.job_id, jobs.c.stage == work.c.stage))
        .where(jobs.c.status.in_(ACTIVE), ~work.c.done)
    )
    return query if job_ids is None else query.where(work.c.job_id.in_(job_ids))
