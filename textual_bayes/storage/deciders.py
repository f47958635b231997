"""Learned deciders, and the replies that they were learned from."""

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, insert, select

from textual_bayes.calibration.hearing import Heard, Transcript
from textual_bayes.calibration.learned import LearnedDecider
from textual_bayes.storage.database import Database
from textual_bayes.storage.records import StoredDecider, StoredJob
from textual_bayes.storage.tables import deciders, hearings

_STORED = TypeAdapter(StoredDecider)
_HEARD = TypeAdapter(Heard)


class DeciderStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, run_id: str) -> StoredDecider | None:
        with self._database.reading() as connection:
            row = connection.execute(select(deciders).where(deciders.c.job_id == run_id)).first()
        return _STORED.validate_python(row._asdict()) if row else None

    def behind(self, job_id: str, calibration_id: str | None) -> LearnedDecider | None:
        """Returns the decider behind one of a job's calibrations. The job itself holds that of its first."""
        stored = (self.get(calibration_id) if calibration_id else None) or self.get(job_id)
        return stored.decider if stored else None

    def served_by(self, run: StoredJob) -> LearnedDecider | None:
        """Returns the decider that a job serves or an evaluation tests, unless that is a plain vote."""
        is_learned = run.calibration is not None and run.calibration.committee is not None
        return self.behind(run.owner or run.id, run.calibration_id) if is_learned else None

    def transcript(self, run_id: str) -> Transcript:
        with self._database.reading() as connection:
            rows = connection.execute(select(hearings).where(hearings.c.job_id == run_id)).all()
        return {(row.speaker, row.row): _HEARD.validate_python(row.heard) for row in rows}


def add_decider(connection: Connection, run_id: str, stored: StoredDecider) -> None:
    connection.execute(insert(deciders), {"job_id": run_id, **to_jsonable_python(stored)})


def add_hearings(connection: Connection, run_id: str, replies: Transcript) -> None:
    rows = [
        {"job_id": run_id, "speaker": speaker, "row": row, "heard": to_jsonable_python(heard)}
        for (speaker, row), heard in replies.items()
    ]
    if rows:
        connection.execute(insert(hearings), rows)
