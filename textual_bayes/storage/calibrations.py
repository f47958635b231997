"""A job's calibrations. All are kept, and the job serves one."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, insert, select, update
from sqlalchemy.exc import IntegrityError

from textual_bayes.calibration.decider import Calibration
from textual_bayes.errors import Conflict, NotFound
from textual_bayes.models.budgets import Budget
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.config import JobConfig
from textual_bayes.storage.database import Database
from textual_bayes.storage.promotion import offer_calibration, serve
from textual_bayes.storage.records import Draft, StoredJob
from textual_bayes.storage.runs import SUCCEEDED, RunStore, job_row, lock_job
from textual_bayes.storage.tables import AnyRow, jobs, now


class CalibrationStore(RunStore[CalibrationRun]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "calibration", as_calibration)

    def add(self, job: StoredJob, result: Calibration, promote: bool | None, warnings: Sequence[str]) -> str:
        """Stores a calibration that needed no work, and returns its id."""
        with self._database.writing() as connection:
            if lock_job(connection, job.id) is None:
                raise NotFound(f"job {job.id} has been deleted")
            calibration_id = _insert(connection, job.id, job.config, result, warnings)
            offer_calibration(connection, calibration_id, promote)
        return calibration_id

    def promote(self, calibration_id: str) -> None:
        with self._database.writing() as connection:
            row = self._find_under_lock(connection, calibration_id)
            if row.status != "succeeded":
                raise Conflict(f"calibration {row.id} cannot be used: its status is {row.status}")
            serve(connection, row.owner, row.id, now())

    def _remove(self, connection: Connection, job_id: str) -> None:
        """Deletes a calibration, unless its job serves it or an unfinished run uses it."""
        if self._find_under_lock(connection, job_id).served == job_id:
            raise Conflict(f"calibration {job_id} is in use: promote another first")
        tests = (jobs.c.kind.in_(["evaluation", "labelling"]), jobs.c.calibration_id == job_id)
        unfinished = select(jobs.c.id, jobs.c.kind).where(*tests, jobs.c.status != "succeeded")
        if run := connection.execute(unfinished).first():
            use = "being tested" if run.kind == "evaluation" else "labelling a file"
            raise Conflict(f"calibration {job_id} is {use}: finish or delete {run.id} first")
        connection.execute(
            update(jobs).where(*tests, jobs.c.status == "succeeded").values(calibration_id=None)
        )
        try:
            super()._remove(connection, job_id)
        except IntegrityError:
            raise Conflict(f"calibration {job_id} has just been put to use") from None

    def _find_under_lock(self, connection: Connection, calibration_id: str) -> AnyRow:
        """Locks a calibration's job, so that it cannot change to or from it, and then returns it."""
        lock_job(connection, self._find(connection, calibration_id).owner)
        return self._find(connection, calibration_id)


def attach_calibration(connection: Connection, job_id: str, config: JobConfig, result: Calibration) -> None:
    """Stores a job's first calibration, from its last phase or from an import."""
    serve(connection, job_id, _insert(connection, job_id, config, result), chosen_at=0)


def store_recalibration(
    connection: Connection, run_id: str, result: Calibration, promote: bool | None
) -> None:
    connection.execute(update(jobs).where(jobs.c.id == run_id).values(result=to_jsonable_python(result)))
    offer_calibration(connection, run_id, promote)


def _insert(
    connection: Connection, job_id: str, config: JobConfig, result: Calibration, warnings: Sequence[str] = ()
) -> str:
    config = config.model_copy(update={"name": None, "budget": Budget()})
    row = job_row(Draft(config, kind="calibration", owner=job_id, warnings=warnings))
    connection.execute(insert(jobs).values(row | SUCCEEDED | {"result": to_jsonable_python(result)}))
    return str(row["id"])


def as_calibration(row: AnyRow, shared: dict[str, Any]) -> CalibrationRun:
    follow_up = {"job": row.owner, "warnings": row.warnings or []}
    return CalibrationRun(**shared, **follow_up, current=row.served == row.id, calibration=row.result)
