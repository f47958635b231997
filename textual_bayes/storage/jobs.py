"""Jobs, which alone have names."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from textual_bayes.errors import Conflict, NotFound
from textual_bayes.schemas.replies import Job
from textual_bayes.storage.background import BackgroundStore
from textual_bayes.storage.database import Database
from textual_bayes.storage.lifecycle import point_name
from textual_bayes.storage.records import StoredJob
from textual_bayes.storage.tables import examples, jobs, names, work
from textual_bayes.storage.views import as_job
from textual_bayes.text import shorten


class Answering(NamedTuple):
    id: str
    name: str | None
    """If the name points at it."""
    created_at: float
    alarm: str | None


class JobStore(BackgroundStore[Job]):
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
        """Whether it has examples, and none of them has a context."""
        query = select(func.count(), func.count(examples.c.context)).where(examples.c.job_id == job_id)
        with self._database.reading() as connection:
            rows, contexts = connection.execute(query).one()
        return rows > 0 and contexts == 0

    def holds_name(self, job_id: str) -> bool:
        with self._database.reading() as connection:
            return connection.scalar(select(names.c.name).where(names.c.job_id == job_id)) is not None

    def answering(self, limit: int) -> list[Answering]:
        """The succeeded jobs: first those that hold a name, and then the newest."""
        query = (
            select(jobs.c.id, names.c.name, jobs.c.created_at, jobs.c.alarm)
            .outerjoin(names, names.c.job_id == jobs.c.id)
            .where(jobs.c.kind == "job", jobs.c.status == "succeeded")
            .order_by(names.c.name.is_(None), jobs.c.id.desc())
        )
        with self._database.reading() as connection:
            return [Answering(*row) for row in connection.execute(query.limit(limit))]

    def promote(self, job_id: str) -> None:
        with self._database.writing() as connection:
            job = self._lock(connection, job_id)
            if job.status != "succeeded":
                raise Conflict(
                    f"only a succeeded job can take a name, and the status of {job_id} is {job.status}"
                )
            if job.config["name"] is None:
                raise Conflict(f"job {job_id} has no name to take")
            point_name(self._database, connection, job.config["name"], job_id)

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
