"""Jobs as the API shows them, and totals over all of them, in a fixed number of queries."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import Connection, case, func, select

from textual_bayes.schemas.replies import Job, Progress, Status
from textual_bayes.storage.database import Database
from textual_bayes.storage.lifecycle import open_work
from textual_bayes.storage.tables import AnyRow, jobs, now, usage, work
from textual_bayes.usage import Usage


@dataclass(frozen=True)
class Overview:
    jobs: dict[str, int]
    """By status."""
    work: dict[str, int]
    """Open units: `waiting` for a worker, `held` by one, or `faulted` and waiting for a model."""
    longest_wait: float
    steps: int
    usage: dict[str, Usage]


def describe_jobs(connection: Connection, rows: Sequence[AnyRow]) -> list[Job]:
    ids = [row.id for row in rows]
    totals = select(
        work.c.job_id, func.sum(work.c.position).label("done"), func.max(work.c.fault).label("fault")
    )
    totals = totals.where(work.c.job_id.in_(ids)).group_by(work.c.job_id)
    progress = {row.job_id: row for row in connection.execute(totals)}
    used: defaultdict[str, list[AnyRow]] = defaultdict(list)
    for row in connection.execute(select(usage).where(usage.c.job_id.in_(ids)).order_by(usage.c.role)):
        used[row.job_id].append(row)
    return [_describe(row, progress.get(row.id), used[row.id]) for row in rows]


def _describe(job: AnyRow, progress: AnyRow | None, used: Sequence[AnyRow]) -> Job:
    sampler = job.config["sampler"]
    total = sampler["chains"] * (sampler["warmup"] + sampler["steps"])
    return Job(
        id=job.id,
        name=job.config["name"],
        status=job.status,
        progress=Progress(done=progress.done if progress else total, total=total),  # An import has no work.
        exact=job.inexact_reason is None,
        inexact_reason=job.inexact_reason,
        diagnostics=job.diagnostics,
        usage={row.role: Usage(row.calls, row.input_tokens, row.output_tokens, row.usd) for row in used},
        parameters={row.role: row.parameters for row in used if row.parameters},
        estimate=job.estimate,
        error=job.error,
        waiting=progress.fault if progress else None,
        beta=job.plan["beta"] if job.plan else sampler["beta"],
        surrogate=job.plan["surrogate"]["model"] if job.plan else None,
        config=job.config,
        parent=job.parent,
        created_at=job.created_at,
        finished_at=job.finished_at,
    )


def overview(database: Database) -> Overview:
    state = case((work.c.fault.is_not(None), "faulted"), (work.c.free_at > now(), "held"), else_="waiting")
    sums = [func.sum(usage.c[name]) for name in ("calls", "input_tokens", "output_tokens", "usd")]
    with database.reading() as connection:
        statuses = dict(connection.execute(select(jobs.c.status, func.count()).group_by(jobs.c.status)).all())
        states = Counter(connection.scalars(open_work(state)))
        longest_wait = connection.scalar(
            open_work(now() - func.min(work.c.woken_at)).where(work.c.woken_at > 0)
        )
        steps = connection.scalar(select(func.sum(work.c.position)))
        roles = connection.execute(select(usage.c.role, *sums).group_by(usage.c.role)).all()
    return Overview(
        jobs={status: statuses.get(status, 0) for status in get_args(Status)},
        work={name: states[name] for name in ("waiting", "held", "faulted")},
        longest_wait=longest_wait or 0.0,
        steps=steps or 0,
        usage={
            role: Usage(int(calls), int(read), int(written), usd) for role, calls, read, written, usd in roles
        },
    )
