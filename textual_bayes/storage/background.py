"""Creating, finding and controlling what the workers do: jobs, evaluations and calibrations alike."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, Connection, delete, insert, or_, select, update
from sqlalchemy.exc import IntegrityError

from textual_bayes.errors import Conflict, NotFound
from textual_bayes.schemas.options import Budget
from textual_bayes.schemas.replies import ACTIVE, Background, Page, Status
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.storage import tables
from textual_bayes.storage.database import Database
from textual_bayes.storage.drafts import Draft, example_rows, job_row, work_rows
from textual_bayes.storage.lifecycle import end_job, lock_job, revoke_leases
from textual_bayes.storage.records import Kind, Payer, StoredJob
from textual_bayes.storage.tables import AnyRow, jobs, now, spending, work
from textual_bayes.storage.views import describe_background
from textual_bayes.task import Example, Question
from textual_bayes.text import shorten

V = TypeVar("V", bound=Background)

_STORED = TypeAdapter(StoredJob)

_other = jobs.alias("other")
_ROWS = select(
    jobs,
    select(_other.c.result)
    .where(_other.c.id == jobs.c.calibration_id)
    .scalar_subquery()
    .label("calibration"),
    select(_other.c.calibration_id).where(_other.c.id == jobs.c.owner).scalar_subquery().label("served"),
)


class BackgroundStore(Generic[V]):
    def __init__(self, database: Database, kind: Kind, view: Callable[[AnyRow, dict[str, Any]], V]) -> None:
        self._database = database
        self.kind = kind
        self._view = view

    def create(self, draft: Draft) -> str:
        """The new id; or, for an idempotency key that was used before, the id that it made."""
        row = job_row(draft)
        job_id: str = row["id"]
        statement = self._database.upsert(jobs).values(row).on_conflict_do_nothing().returning(jobs.c.id)
        try:
            with self._database.writing() as connection:
                if not connection.scalar(statement):
                    return _replay(connection, draft)
                if draft.examples:
                    connection.execute(insert(tables.examples), example_rows(job_id, draft))
                connection.execute(insert(work), work_rows(job_id, draft))
        except IntegrityError:
            raise NotFound(f"job {draft.owner} has been deleted") from None
        return job_id

    def get(self, reference: str) -> StoredJob:
        with self._database.reading() as connection:
            return _STORED.validate_python(self._find(connection, reference)._asdict())

    def describe(self, reference: str) -> V:
        with self._database.reading() as connection:
            return self._describe(connection, [self._find(connection, reference)])[0]

    def page(
        self,
        limit: int,
        cursor: str | None = None,
        owner: str | None = None,
        statuses: Collection[Status] = (),
    ) -> Page[V]:
        """Newest first."""
        query = _ROWS.where(jobs.c.kind == self.kind).order_by(jobs.c.id.desc()).limit(limit + 1)
        query = query if cursor is None else query.where(jobs.c.id < cursor)
        query = query if owner is None else query.where(jobs.c.owner == owner)
        query = query.where(jobs.c.status.in_(statuses)) if statuses else query
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
            items = self._describe(connection, rows[:limit])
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
            status = self._lock(connection, job_id).status
            if status in ACTIVE:
                end_job(connection, job_id, "cancelled")
            elif status != "cancelled":
                raise Conflict(f"{self.kind} {job_id} cannot be cancelled: its status is {status}")

    def resume(self, job_id: str, budget: Budget, payer: Payer | None) -> None:
        with self._database.writing() as connection:
            job = self._lock(connection, job_id)
            if job.status == "succeeded":
                raise Conflict(f"{self.kind} {job_id} has succeeded, so there is nothing to resume")
            if job.status in ACTIVE and budget == JobConfig.model_validate(job.config).budget:
                return
            revoke_leases(connection, job_id)  # Slices in flight know only the old budget.
            changes = {
                "status": "queued",
                "error": None,
                "started_at": now(),
                "started_from": None,
                "finished_at": None,
                "config": job.config | {"budget": budget.model_dump(mode="json")},
                "payer": to_jsonable_python(payer),
            }
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(changes))

    def delete(self, job_id: str) -> None:
        """A job's studies go with it."""
        with self._database.writing() as connection:
            self._lock(connection, job_id)
            family = select(jobs.c.id).where(or_(jobs.c.id == job_id, jobs.c.owner == job_id))
            ids = connection.scalars(family).all()
        # Revoke the leases first, so that the deletion cannot deadlock with a step's commit.
        for each in ids:
            with self._database.writing() as connection:
                if (row := lock_job(connection, each)) and row.status in ACTIVE:
                    end_job(connection, each, "cancelled")
        with self._database.writing() as connection:
            connection.execute(delete(jobs).where(jobs.c.id == job_id))
            connection.execute(delete(spending).where(spending.c.account.in_(ids)))

    def _is(self, reference: str) -> ColumnElement[bool]:
        return jobs.c.id == reference

    def _find(self, connection: Connection, reference: str) -> AnyRow:
        if row := connection.execute(_ROWS.where(jobs.c.kind == self.kind, self._is(reference))).first():
            return row
        raise self._unknown(reference)

    def _lock(self, connection: Connection, job_id: str) -> AnyRow:
        if (row := lock_job(connection, job_id)) and row.kind == self.kind:
            return row
        raise self._unknown_id(job_id)

    def _unknown(self, reference: str) -> NotFound:
        return self._unknown_id(reference)

    def _unknown_id(self, job_id: str) -> NotFound:
        return NotFound(f"no {self.kind} has the id {shorten(job_id, 100)!r}")

    def _describe(self, connection: Connection, rows: Sequence[AnyRow]) -> list[V]:
        return list(map(self._view, rows, describe_background(connection, rows)))


def _replay(connection: Connection, draft: Draft) -> str:
    query = select(*jobs.c["id", "kind", "request_digest"]).where(
        jobs.c.idempotency_key == draft.idempotency_key
    )
    earlier = connection.execute(query).one()
    if earlier.request_digest != draft.request_digest:
        raise Conflict(
            f"this Idempotency-Key was used for another request, which made {earlier.kind} {earlier.id}"
        )
    return str(earlier.id)
