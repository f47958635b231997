"""Jobs as the API shows them, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, func, select

from textual_bayes.schemas.replies import Job, Progress
from textual_bayes.schemas.studies import CalibrationRun, Evaluation
from textual_bayes.storage.tables import AnyRow, usage, work
from textual_bayes.usage import Usage


def describe_background(connection: Connection, rows: Sequence[AnyRow]) -> list[dict[str, Any]]:
    """For each row, the fields of `Background`."""
    ids = [row.id for row in rows]
    totals = select(work.c.job_id, func.sum(work.c.position), func.sum(work.c.size), func.max(work.c.fault))
    totals = totals.where(work.c.job_id.in_(ids)).group_by(work.c.job_id)
    progress = {job_id: rest for job_id, *rest in connection.execute(totals)}
    used: defaultdict[str, list[AnyRow]] = defaultdict(list)
    for row in connection.execute(select(usage).where(usage.c.job_id.in_(ids)).order_by(usage.c.role)):
        used[row.job_id].append(row)
    idle = (0, 0, None)  # What was imported has no work.
    return [_background(row, used[row.id], *progress.get(row.id, idle)) for row in rows]


def _background(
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
        "usage": {row.role: Usage(row.calls, row.input_tokens, row.output_tokens, row.usd) for row in used},
        "parameters": {row.role: row.parameters for row in used if row.parameters},
        "created_at": job.created_at,
        "finished_at": job.finished_at,
    }


def as_job(row: AnyRow, background: dict[str, Any]) -> Job:
    return Job(
        **background,
        name=row.config["name"],
        exact=row.inexact_reason is None,
        inexact_reason=row.inexact_reason,
        diagnostics=row.diagnostics,
        calibration=row.calibration,
        beta=row.plan["beta"] if row.plan else row.config["sampler"]["beta"],
        surrogate=row.plan["surrogate"]["model"] if row.plan else None,
        config=row.config,
        parent=row.parent,
    )


def as_evaluation(row: AnyRow, background: dict[str, Any]) -> Evaluation:
    study = {"job": row.owner, "warnings": row.warnings or []}
    return Evaluation(**background, **study, options=row.options, prompts=row.ensembles, report=row.result)


def as_calibration(row: AnyRow, background: dict[str, Any]) -> CalibrationRun:
    study = {"job": row.owner, "warnings": row.warnings or []}
    return CalibrationRun(**background, **study, current=row.served == row.id, calibration=row.result)
