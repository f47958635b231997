"""Creating, finding and controlling jobs."""

import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, delete, insert, select, update

from textual_bayes.errors import Conflict, NotFound
from textual_bayes.schemas.options import Budget
from textual_bayes.schemas.replies import ACTIVE, Estimate, Job, Page
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.storage import tables
from textual_bayes.storage.database import Database
from textual_bayes.storage.lifecycle import end_job, lock_job, point_name, revoke_leases
from textual_bayes.storage.records import STAGES, Payer, Plan, StoredJob
from textual_bayes.storage.tables import AnyRow, jobs, names, now, spending, work
from textual_bayes.storage.views import describe_jobs
from textual_bayes.task import Example, Question
from textual_bayes.text import shorten

_PLAN: TypeAdapter[Plan | None] = TypeAdapter(Plan | None)


@dataclass(frozen=True)
class Draft:
    """A job that has been checked, and has its defaults."""

    config: JobConfig
    examples: Sequence[Example] = ()
    held_out: Collection[int] = ()
    inexact_reason: str | None = None
    estimate: Estimate | None = None
    payer: Payer | None = None
    idempotency_key: str | None = None
    request_digest: str | None = None


def job_row(draft: Draft) -> dict[str, Any]:
    return {
        "id": f"job_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}",  # Ids sort by age.
        "status": "queued",
        "stage": STAGES[0],
        **to_jsonable_python({"config": draft.config, "estimate": draft.estimate, "payer": draft.payer}),
        "inexact_reason": draft.inexact_reason,
        "idempotency_key": draft.idempotency_key,
        "request_digest": draft.request_digest,
        "created_at": now(),
    }


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, draft: Draft) -> str:
        """The new job's id; or, for an idempotency key that was used before, that job's."""
        row = job_row(draft)
        job_id: str = row["id"]
        statement = self._database.upsert(jobs).values(row)
        with self._database.writing() as connection:
            if not connection.scalar(statement.on_conflict_do_nothing().returning(jobs.c.id)):
                return _replay(connection, draft)
            connection.execute(insert(tables.examples), _example_rows(job_id, draft))
            units = [
                {"job_id": job_id, "stage": stage, "part": part}
                for stage in STAGES
                for part in range(draft.config.sampler.chains if stage == "sample" else 1)
            ]
            connection.execute(insert(work), units)
        return job_id

    def get(self, reference: str, by_name: bool = True) -> StoredJob:
        with self._database.reading() as connection:
            row = _find(connection, reference)
        if row.id != reference and not by_name:
            raise _no_such_id(reference)
        config, payer = JobConfig.model_validate(row.config), row.payer and Payer(**row.payer)
        return StoredJob(row.id, row.status, config, _PLAN.validate_python(row.plan), payer)

    def get_succeeded(self, reference: str, purpose: str, by_name: bool = True) -> StoredJob:
        job = self.get(reference, by_name)
        if job.status != "succeeded":
            raise Conflict(
                f"job {job.id} cannot {purpose} until it has succeeded: its status is {job.status}"
            )
        return job

    def describe(self, reference: str) -> Job:
        with self._database.reading() as connection:
            return describe_jobs(connection, [_find(connection, reference)])[0]

    def page(self, limit: int, cursor: str | None = None) -> Page[Job]:
        """Newest first."""
        query = select(jobs).order_by(jobs.c.id.desc()).limit(limit + 1)
        with self._database.reading() as connection:
            rows = connection.execute(query if cursor is None else query.where(jobs.c.id < cursor)).all()
            items = describe_jobs(connection, rows[:limit])
        return Page(items=items, next=items[-1].id if len(rows) > limit else None)

    def examples(self, job_id: str, held_out: bool = False) -> list[Example]:
        table = tables.examples
        query = (
            select(table).where(table.c.job_id == job_id, table.c.held_out == held_out).order_by(table.c.row)
        )
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return [Example(row.row, Question(row.input, row.context), tuple(row.targets)) for row in rows]

    def cancel(self, job_id: str) -> None:
        with self._database.writing() as connection:
            status = _lock(connection, job_id).status
            if status in ACTIVE:
                end_job(connection, job_id, "cancelled")
            elif status != "cancelled":
                raise Conflict(f"job {job_id} cannot be cancelled: its status is {status}")

    def resume(self, job_id: str, budget: Budget, payer: Payer | None) -> None:
        with self._database.writing() as connection:
            job = _lock(connection, job_id)
            if job.status == "succeeded":
                raise Conflict(f"job {job_id} has succeeded, so there is nothing to resume")
            config = JobConfig.model_validate(job.config)
            if job.status in ACTIVE and budget == config.budget:
                return
            revoke_leases(connection, job_id)  # Slices in flight know only the old budget.
            changes = {
                "status": "queued",
                "error": None,
                "finished_at": None,
                "config": job.config | {"budget": budget.model_dump(mode="json")},
                "payer": to_jsonable_python(payer),
            }
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(changes))

    def promote(self, job_id: str) -> None:
        with self._database.writing() as connection:
            job = _lock(connection, job_id)
            if job.status != "succeeded":
                raise Conflict(
                    f"only a succeeded job can take a name, and the status of {job_id} is {job.status}"
                )
            if job.config["name"] is None:
                raise Conflict(f"job {job_id} has no name to take")
            point_name(self._database, connection, job.config["name"], job_id)

    def delete(self, job_id: str) -> None:
        # Revoke the leases first, so that the deletion cannot deadlock with a step's commit.
        with self._database.writing() as connection:
            if _lock(connection, job_id).status in ACTIVE:
                end_job(connection, job_id, "cancelled")
        with self._database.writing() as connection:
            connection.execute(delete(jobs).where(jobs.c.id == job_id))
            connection.execute(delete(spending).where(spending.c.account == job_id))


def _find(connection: Connection, reference: str) -> AnyRow:
    named = select(names.c.job_id).where(names.c.name == reference).scalar_subquery()
    if row := connection.execute(select(jobs).where(jobs.c.id.in_([reference, named]))).first():
        return row
    raise NotFound(
        f"no job has the id or name {shorten(reference, 100)!r} (a job takes its name when it succeeds)"
    )


def _lock(connection: Connection, job_id: str) -> AnyRow:
    if row := lock_job(connection, job_id):
        return row
    raise _no_such_id(job_id)


def _no_such_id(job_id: str) -> NotFound:
    return NotFound(f"no job has the id {shorten(job_id, 100)!r} (a change takes an id, not a name)")


def _replay(connection: Connection, draft: Draft) -> str:
    query = select(jobs.c.id, jobs.c.request_digest).where(jobs.c.idempotency_key == draft.idempotency_key)
    earlier = connection.execute(query).one()
    if earlier.request_digest != draft.request_digest:
        raise Conflict(f"this Idempotency-Key was used for another request, which made job {earlier.id}")
    return str(earlier.id)


def _example_rows(job_id: str, draft: Draft) -> list[dict[str, Any]]:
    return [
        {
            "job_id": job_id,
            "row": example.row,
            "input": example.question.input,
            "context": example.question.context,
            "targets": example.targets,
            "held_out": example.row in draft.held_out,
        }
        for example in draft.examples
    ]
