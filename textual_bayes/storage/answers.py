"""Queries for the answers that ensembles gave in calibrations and evaluations."""

from collections.abc import Sequence

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, insert, select

from textual_bayes.evaluation.questions import Answer
from textual_bayes.schemas.runs import Page
from textual_bayes.storage.database import Database
from textual_bayes.storage.records import StoredJob
from textual_bayes.storage.tables import answers


class AnswerStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, job_id: str, limit: int | None = None, cursor: int = -1) -> Page[Answer]:
        query = select(answers).where(answers.c.job_id == job_id, answers.c.place > cursor)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(answers.c.place).limit(limit and limit + 1)).all()
        after = str(rows[limit - 1].place) if limit and len(rows) > limit else None
        return Page[Answer](items=[row.answer for row in rows[:limit]], next=after)

    def behind(self, job: StoredJob, limit: int | None = None) -> list[Answer]:
        """Returns the answers behind a job's current calibration. The job itself holds those of its first."""
        given = self.page(job.calibration_id or job.id, limit).items or self.page(job.id, limit).items
        return [answer.as_served(job.calibration) for answer in given]

    def missing(self, job_id: str, places: range) -> list[int]:
        query = select(answers.c.place).where(
            answers.c.job_id == job_id, answers.c.place.between(places.start, places.stop - 1)
        )
        with self._database.reading() as connection:
            return sorted(set(places).difference(connection.scalars(query)))


def add_answers(connection: Connection, job_id: str, given: Sequence[Answer]) -> None:
    rows = [
        {"job_id": job_id, "place": place, "answer": to_jsonable_python(each)}
        for place, each in enumerate(given)
    ]
    connection.execute(insert(answers), rows)
