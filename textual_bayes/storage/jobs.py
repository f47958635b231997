"""The stores for jobs, which alone among runs have names, and for the jobs made by extending or importing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, Connection, Table, delete, false, func, insert, literal, select, update

from textual_bayes.common.text import shorten
from textual_bayes.errors import Conflict, NotFound
from textual_bayes.schemas.jobs import Job, Refit
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.storage.calibrations import attach_calibration
from textual_bayes.storage.database import Database
from textual_bayes.storage.deciders import add_decider
from textual_bayes.storage.predictions import PredictionStore
from textual_bayes.storage.promotion import offer_name, point_name
from textual_bayes.storage.records import Draft, Plan, StoredDecider, StoredJob
from textual_bayes.storage.runs import (
    SUCCEEDED,
    RunStore,
    example_rows,
    job_row,
    lock_job,
    work_rows,
)
from textual_bayes.storage.tables import AnyRow, examples, jobs, names, now, steps, traffic, work


class ServedJob(NamedTuple):
    id: str
    name: str | None
    """The job's name, if that name points at it."""
    created_at: float
    alarm: str | None


class JobStore(RunStore[Job]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "job", as_job)

    def get(self, reference: str, by_name: bool = True) -> StoredJob:
        job = super().get(reference)
        if job.id != reference and not by_name:
            raise self._unknown_id(reference)
        return job

    def get_succeeded(self, reference: str, purpose: str, by_name: bool = True) -> StoredJob:
        job = self.get(reference, by_name)
        if job.status != "succeeded":
            raise Conflict(
                f"job {job.id} cannot {purpose} until it has succeeded: its status is {job.status}"
            )
        return job

    def is_imported(self, job_id: str) -> bool:
        with self._database.reading() as connection:
            return connection.scalar(select(work.c.job_id).where(work.c.job_id == job_id).limit(1)) is None

    def lacks_context(self, job_id: str) -> bool:
        """Says whether the job has examples, and none of them has a context."""
        query = select(func.count(), func.count(examples.c.context)).where(examples.c.job_id == job_id)
        with self._database.reading() as connection:
            rows, contexts = connection.execute(query).one()
        return rows > 0 and contexts == 0

    def holds_name(self, job_id: str) -> bool:
        with self._database.reading() as connection:
            return connection.scalar(select(names.c.name).where(names.c.job_id == job_id)) is not None

    def answering(self, limit: int) -> list[ServedJob]:
        """Returns the succeeded jobs: first those that hold a name, and then the newest."""
        query = (
            select(jobs.c.id, names.c.name, jobs.c.created_at, jobs.c.alarm)
            .outerjoin(names, names.c.job_id == jobs.c.id)
            .where(jobs.c.kind == "job", jobs.c.status == "succeeded")
            .order_by(names.c.name.is_(None), jobs.c.id.desc())
        )
        with self._database.reading() as connection:
            return [ServedJob(*row) for row in connection.execute(query.limit(limit))]

    def promote(self, job_id: str) -> None:
        with self._database.writing() as connection:
            job = self._lock(connection, job_id)
            if job.status != "succeeded":
                raise Conflict(
                    f"only a succeeded job can take a name, and the status of {job_id} is {job.status}"
                )
            if job.config["name"] is None:
                raise Conflict(f"job {job_id} has no name to take")
            point_name(self._database, connection, job.config["name"], job_id, now())

    def extend(self, parent: StoredJob, draft: Draft) -> str:
        """Stores a new job whose chains go on from where the parent's ended, and returns its id."""
        row = job_row(draft) | {
            "stage": "sample",
            "plan": to_jsonable_python(parent.plan),
            "parent": parent.id,
            "corrections": parent.corrections,
        }
        job_id = str(row["id"])
        with self._database.writing() as connection:
            if lock_job(connection, parent.id) is None:
                raise Conflict(f"job {parent.id} has just been deleted")
            connection.execute(insert(jobs).values(row))
            if draft.examples:
                connection.execute(insert(examples), example_rows(job_id, draft))
            _copy(connection, steps, parent.id, job_id)
            units = [
                unit
                for unit in work_rows(job_id, draft)
                if unit["stage"] not in ("prepare", "pilot", "sample")
            ]
            connection.execute(insert(work), units)
            reopened: dict[str, Any] = {"done": false(), "free_at": literal(0.0), "woken_at": literal(0.0)}
            size = literal(draft.config.sampler.schedule.length)
            _copy(connection, work, parent.id, job_id, work.c.stage == "sample", size=size, **reopened)
        return job_id

    def adopt(self, posterior: PosteriorDocument, draft: Draft) -> str:
        """Stores a posterior's samples as a succeeded job without chains, and returns its id."""
        results = to_jsonable_python({"plan": Plan.of(posterior), "diagnostics": posterior.diagnostics})
        row = job_row(draft) | results | SUCCEEDED
        with self._database.writing() as connection:
            connection.execute(insert(jobs).values(row))
            for chain_rows in _sample_rows(row["id"], posterior):
                connection.execute(insert(steps), chain_rows)
            if draft.examples:
                connection.execute(insert(examples), example_rows(row["id"], draft))
            if posterior.decider:
                add_decider(connection, row["id"], StoredDecider(posterior.decider))
            if posterior.calibration:
                attach_calibration(connection, row["id"], draft.config, posterior.calibration)
            offer_name(self._database, connection, row["id"])
        return str(row["id"])

    def delete(self, job_id: str) -> None:
        PredictionStore(self._database).forget(job_id)  # There may be too many for one transaction.
        super().delete(job_id)

    def _remove(self, connection: Connection, job_id: str) -> None:
        super()._remove(connection, job_id)
        connection.execute(delete(traffic).where(traffic.c.job_id == job_id))

    def _is(self, reference: str) -> ColumnElement[bool]:
        return jobs.c.id.in_(
            [reference, select(names.c.job_id).where(names.c.name == reference).scalar_subquery()]
        )

    def _unknown(self, reference: str) -> NotFound:
        return NotFound(
            f"no job has the id or name {shorten(reference, 100)!r} (a job takes its name when it succeeds)"
        )

    def _unknown_id(self, job_id: str) -> NotFound:
        return NotFound(f"{super()._unknown_id(job_id)} (a change takes an id, not a name)")


def as_job(row: AnyRow, shared: dict[str, Any]) -> Job:
    return Job(
        **shared,
        name=row.config["name"],
        exact=row.inexact_reason is None,
        inexact_reason=row.inexact_reason,
        diagnostics=row.diagnostics,
        calibration=row.calibration,
        beta=row.plan["beta"] if row.plan else row.config["sampler"]["beta"],
        surrogate=row.plan["surrogate"]["model"] if row.plan and row.plan["surrogate"] else None,
        demonstrations=(row.plan or {}).get("demonstrations", 0),
        warnings=row.warnings or [],
        config=row.config,
        parent=row.parent,
        refit=row.refit,
    )


def copy_chains(connection: Connection, source: str, job_id: str) -> bool:
    """Gives a job another's finished chains and their diagnostics. It says whether that one still exists."""
    if lock_job(connection, source) is None:
        return False
    _copy(connection, steps, source, job_id)
    _copy(connection, work, source, job_id, work.c.stage == "sample")
    diagnostics = connection.scalar(select(jobs.c.diagnostics).where(jobs.c.id == source))
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(diagnostics=diagnostics))
    return True


def set_refit(connection: Connection, job_id: str, refit: Refit) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(refit=to_jsonable_python(refit)))


def _copy(
    connection: Connection,
    table: Table,
    source: str,
    job_id: str,
    *only: ColumnElement[bool],
    **changes: ColumnElement[Any],
) -> None:
    values = dict(table.c.items()) | {"job_id": literal(job_id), **changes}
    rows = select(*values.values()).where(table.c.job_id == source, *only)
    connection.execute(insert(table).from_select(list(values), rows))


def _sample_rows(job_id: str, posterior: PosteriorDocument) -> Iterator[list[dict[str, Any]]]:
    kept = posterior.config.sampler.schedule.samples
    for index, chain in enumerate(posterior.chains):
        yield [
            {
                "job_id": job_id,
                "chain": index,
                "step": step,
                "prompts": (sample := posterior.sample(index, place)).prompts,
                "demonstrations": [example.row for example in sample.demonstrations],
                "log_likelihood": log_likelihood,
                "length": length,
            }
            for place, (step, log_likelihood, length) in enumerate(
                zip(kept, chain.log_likelihood, chain.length, strict=True)
            )
        ]
