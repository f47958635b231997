"""Jobs that start from finished work: an extension of a job, or an imported posterior."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, Connection, Table, false, insert, literal, select

from textual_bayes.errors import Conflict
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.storage.calibrations import attach_calibration
from textual_bayes.storage.database import Database
from textual_bayes.storage.drafts import SUCCEEDED, Draft, example_rows, job_row, work_rows
from textual_bayes.storage.lifecycle import lock_job, point_name
from textual_bayes.storage.records import Plan, StoredJob
from textual_bayes.storage.tables import examples, jobs, steps, work


class CopyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def extend(self, parent: StoredJob, draft: Draft) -> str:
        """A new job whose chains go on from where the parent's ended."""
        row = job_row(draft) | {
            "stage": "sample",
            "plan": to_jsonable_python(parent.plan),
            "parent": parent.id,
        }
        job_id = row["id"]
        with self._database.writing() as connection:
            if lock_job(connection, parent.id) is None:
                raise Conflict(f"job {parent.id} has just been deleted")
            connection.execute(insert(jobs).values(row))
            if draft.examples:
                connection.execute(insert(examples), example_rows(job_id, draft))
            _copy(connection, steps, parent.id, job_id)
            units = [unit for unit in work_rows(job_id, draft) if unit["stage"] not in ("prepare", "sample")]
            connection.execute(insert(work), units)
            reopened: dict[str, Any] = {"done": false(), "free_at": literal(0.0), "woken_at": literal(0.0)}
            size = literal(draft.config.sampler.schedule.length)
            _copy(connection, work, parent.id, job_id, work.c.stage == "sample", size=size, **reopened)
        return str(job_id)

    def adopt(self, posterior: PosteriorDocument, draft: Draft) -> str:
        """A succeeded job that has the posterior's samples, and no examples or chains."""
        results = to_jsonable_python({"plan": Plan.of(posterior), "diagnostics": posterior.diagnostics})
        row = job_row(draft) | results | SUCCEEDED
        with self._database.writing() as connection:
            connection.execute(insert(jobs).values(row))
            for chain_rows in _sample_rows(row["id"], posterior):
                connection.execute(insert(steps), chain_rows)
            if posterior.calibration:
                attach_calibration(connection, row["id"], draft.config, posterior.calibration)
            if draft.config.name and draft.config.promote:
                point_name(self._database, connection, draft.config.name, row["id"])
        return str(row["id"])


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
                "prompts": posterior.sample(index, place),
                "log_likelihood": log_likelihood,
                "length": length,
            }
            for place, (step, log_likelihood, length) in enumerate(
                zip(kept, chain.log_likelihood, chain.length, strict=True)
            )
        ]
