"""Jobs as the API shows them, gathered in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from textual_bayes.schemas.replies import Job, Progress
from textual_bayes.storage.tables import AnyRow, usage, work
from textual_bayes.usage import Usage


def describe_jobs(connection: Connection, rows: Sequence[AnyRow]) -> list[Job]:
    ids = [row.id for row in rows]
    totals = select(
        work.c.job_id, func.sum(work.c.position).label("done"), func.max(work.c.fault).label("fault")
    )
    progress = {
        row.job_id: row for row in connection.execute(totals.where(work.c.job_id.in_(ids)).group_by("job_id"))
    }
    spent: defaultdict[str, dict[str, Usage]] = defaultdict(dict)
    for row in connection.execute(select(usage).where(usage.c.job_id.in_(ids)).order_by(usage.c.role)):
        spent[row.job_id][row.role] = Usage(row.calls, row.input_tokens, row.output_tokens, row.usd)
    return [_describe(row, progress.get(row.id), spent[row.id]) for row in rows]


def _describe(job: AnyRow, progress: AnyRow | None, spent: dict[str, Usage]) -> Job:
    sampler = job.config["sampler"]
    return Job(
        id=job.id,
        name=job.config["name"],
        status=job.status,
        progress=Progress(
            done=progress.done if progress else 0,
            total=sampler["chains"] * (sampler["warmup"] + sampler["steps"]),
        ),
        exact=job.inexact_reason is None,
        inexact_reason=job.inexact_reason,
        diagnostics=job.diagnostics,
        usage=spent,
        error=job.error,
        waiting=progress.fault if progress else None,
        beta=job.plan["beta"] if job.plan else sampler["beta"],
        surrogate=job.plan["surrogate"]["model"] if job.plan else None,
        config=job.config,
        created_at=job.created_at,
        finished_at=job.finished_at,
    )
