"""Creating, finding, describing and controlling runs of every kind. All are rows of the `jobs` table.

A transaction that touches a run and its work locks the run first, so that two cannot deadlock.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, Connection, Select, and_, delete, func, insert, or_, select, update
from sqlalchemy.exc import IntegrityError

from textual_bayes.common.seeds import new_id
from textual_bayes.common.text import shorten, storable
from textual_bayes.errors import Conflict, NotFound
from textual_bayes.models.budgets import Budget, Payer
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.config import JobConfig
from textual_bayes.schemas.evaluations import Evaluation
from textual_bayes.schemas.runs import ACTIVE, Page, Progress, Run, Status
from textual_bayes.storage import tables
from textual_bayes.storage.database import Database
from textual_bayes.storage.deciders import add_decider
from textual_bayes.storage.records import ID_PREFIXES, Draft, Kind, StoredJob
from textual_bayes.storage.tables import AnyRow, jobs, now, spending, usage, work
from textual_bayes.task.definition import Example, Question, Role

V = TypeVar("V", bound=Run)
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
SUCCEEDED = {"status": "succeeded", "finished_at": now()}


class RunStore(Generic[V]):
    """A run store holds the runs of one kind. `view` turns a row into that kind's response."""

    def __init__(self, database: Database, kind: Kind, view: Callable[[AnyRow, dict[str, Any]], V]) -> None:
        self._database = database
        self.kind = kind
        self._view = view

    def create(self, draft: Draft) -> str:
        """Stores a run and returns its id. An idempotency key that was used before gives the earlier id."""
        row = job_row(draft)
        job_id: str = row["id"]
        statement = self._database.upsert(jobs).values(row).on_conflict_do_nothing().returning(jobs.c.id)
        try:
            with self._database.writing() as connection:
                if not connection.scalar(statement):
                    return _replay(connection, draft)
                if draft.examples:
                    connection.execute(insert(tables.examples), example_rows(job_id, draft))
                if draft.decider:
                    add_decider(connection, job_id, draft.decider)
                connection.execute(insert(work), work_rows(job_id, draft))
        except IntegrityError:
            gone = " or its calibration" if draft.calibration_id else ""
            raise NotFound(f"job {draft.owner}{gone} has been deleted") from None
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
        """Returns a page of runs, newest first."""
        query = _ROWS.where(jobs.c.kind == self.kind).order_by(jobs.c.id.desc()).limit(limit + 1)
        query = query if cursor is None else query.where(jobs.c.id < cursor)
        query = query if owner is None else query.where(jobs.c.owner == owner)
        query = query.where(jobs.c.status.in_(statuses)) if statuses else query
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
            items = self._describe(connection, rows[:limit])
        return Page(items=items, next=items[-1].id if len(rows) > limit else None)

    def examples(self, job_id: str, *roles: Role) -> list[Example]:
        with self._database.reading() as connection:
            return load_examples(connection, job_id, *roles)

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
        """Deletes a run, and with a job, its follow-ups."""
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
            self._remove(connection, job_id)
            connection.execute(delete(spending).where(spending.c.account.in_(ids)))

    def _remove(self, connection: Connection, job_id: str) -> None:
        connection.execute(delete(jobs).where(jobs.c.id == job_id))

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
        runs = describe_runs(connection, rows)
        active = [run for run in runs if run["status"] in ACTIVE]
        if active and (fault := self._database.disk_fault()):  # A run cannot store that it cannot store.
            for run in active:
                run["waiting"] = fault
        return list(map(self._view, rows, runs))


def _replay(connection: Connection, draft: Draft) -> str:
    """Returns the id of the run that the draft's idempotency key made, if the request is the same."""
    query = select(*jobs.c["id", "kind", "request_digest"]).where(
        jobs.c.idempotency_key == draft.idempotency_key
    )
    earlier = connection.execute(query).one()
    if earlier.request_digest != draft.request_digest:
        raise Conflict(
            f"this Idempotency-Key was used for another request, which made {earlier.kind} {earlier.id}"
        )
    return str(earlier.id)


def job_row(draft: Draft) -> dict[str, Any]:
    documents = ("config", "estimate", "payer", "plan", "options", "warnings", "inherited")
    plain = ("kind", "owner", "calibration_id", "inexact_reason", "idempotency_key", "request_digest")
    lineage = ("parent", "against", "refit", "corrections")
    return {
        "id": new_id(ID_PREFIXES[draft.kind]),
        "status": "queued",
        "stage": draft.stage or (draft.units[0][0] if draft.units else ""),
        "created_at": now(),
        "started_at": now(),
        **{name: to_jsonable_python(getattr(draft, name)) for name in (*documents, *plain, *lineage)},
    }


def work_rows(job_id: str, draft: Draft) -> list[dict[str, Any]]:
    return [
        {"job_id": job_id, "stage": stage, "part": part, "size": size} for stage, part, size in draft.units
    ]


def load_examples(connection: Connection, job_id: str, *roles: Role) -> list[Example]:
    """Returns a run's rows in order: those with any of the `roles`, or else all."""
    table = tables.examples
    query = select(table).where(table.c.job_id == job_id).order_by(table.c.row)
    rows = connection.execute(query.where(table.c.role.in_(roles)) if roles else query)
    return [Example(row.row, Question(row.input, row.context), tuple(row.targets), row.role) for row in rows]


def example_rows(job_id: str, draft: Draft) -> list[dict[str, Any]]:
    return [
        {
            "job_id": job_id,
            "row": example.row,
            "input": example.question.input,
            "context": example.question.context,
            "targets": example.targets,
            "role": example.role,
        }
        for example in draft.examples
    ]


def describe_runs(connection: Connection, rows: Sequence[AnyRow]) -> list[dict[str, Any]]:
    """Returns the fields of `Run` for each row."""
    ids = [row.id for row in rows]
    totals = select(work.c.job_id, func.sum(work.c.position), func.sum(work.c.size), func.max(work.c.fault))
    totals = totals.where(work.c.job_id.in_(ids)).group_by(work.c.job_id)
    progress = {job_id: rest for job_id, *rest in connection.execute(totals)}
    used: defaultdict[str, list[AnyRow]] = defaultdict(list)
    for row in connection.execute(select(usage).where(usage.c.job_id.in_(ids)).order_by(usage.c.role)):
        used[row.job_id].append(row)
    idle = (0, 0, None)  # An imported job has no work.
    return [_run_fields(row, used[row.id], *progress.get(row.id, idle)) for row in rows]


def _run_fields(
    job: AnyRow, used: Sequence[AnyRow], done: int, total: int, fault: str | None
) -> dict[str, Any]:
    return {
        "id": job.id,
        "status": job.status,
        "stage": None if job.status == "succeeded" else job.stage,
        "progress": Progress(done=done, total=total),
        "error": job.error,
        "waiting": fault,
        "budget": job.config["budget"],
        "estimate": job.estimate,
        "usage": {
            row.role: Usage(row.calls, row.input_tokens, row.output_tokens, row.usd, row.cached_tokens)
            for row in used
        },
        "parameters": {row.role: row.parameters for row in used if row.parameters},
        "created_at": job.created_at,
        "finished_at": job.finished_at,
    }


def as_evaluation(row: AnyRow, shared: dict[str, Any]) -> Evaluation:
    follow_up = {"job": row.owner, "warnings": row.warnings or []}
    return Evaluation(**shared, **follow_up, options=row.options, prompts=row.ensembles, report=row.result)


def lock_job(connection: Connection, job_id: str) -> AnyRow | None:
    # `key_share` still lets other transactions insert rows that refer to the run.
    query = select(*jobs.c["id", "kind", "status", "stage", "config"]).where(jobs.c.id == job_id)
    return connection.execute(query.with_for_update(key_share=True)).first()


def add_warnings(connection: Connection, job_id: str, warnings: Sequence[str], first: bool = False) -> None:
    earlier = connection.scalar(select(jobs.c.warnings).where(jobs.c.id == job_id)) or ()
    together = [*warnings, *earlier] if first else [*earlier, *warnings]
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(warnings=together))


def add_inexact_reason(connection: Connection, job_id: str, reason: str) -> None:
    earlier = connection.scalar(select(jobs.c.inexact_reason).where(jobs.c.id == job_id))
    if reason not in (earlier or ""):
        together = f"{earlier}; {reason}" if earlier else reason
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(inexact_reason=together))


def end_job(connection: Connection, job_id: str, status: Status, error: str | None = None) -> None:
    ending = {"status": status, "error": error and storable(error), "finished_at": now()}
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(ending))
    revoke_leases(connection, job_id)


def revoke_leases(connection: Connection, job_id: str) -> None:
    """Frees every unfinished unit of a run, so that the steps in flight are refused when they commit."""
    connection.execute(
        update(work)
        .where(work.c.job_id == job_id, ~work.c.done)
        .values(fence=work.c.fence + 1, free_at=0, woken_at=0, crashes=0, fault=None, fault_since=None)
    )


def open_work(*columns: Any, job_ids: Collection[str] | None = None) -> Select[*tuple[Any, ...]]:
    """Returns a query for the unfinished units in the current phase of active runs."""
    query = (
        select(*columns)
        .select_from(work)
        .join(jobs, and_(jobs.c.id == work.c.job_id, jobs.c.stage == work.c.stage))
        .where(jobs.c.status.in_(ACTIVE), ~work.c.done)
    )
    return query if job_ids is None else query.where(work.c.job_id.in_(job_ids))
