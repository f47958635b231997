"""Totals over all jobs, for monitoring."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import case, func, select

from textual_bayes.schemas.replies import Status
from textual_bayes.storage.database import Database
from textual_bayes.storage.lifecycle import open_work
from textual_bayes.storage.tables import jobs, now, usage, work
from textual_bayes.usage import Usage


@dataclass(frozen=True)
class Overview:
    jobs: dict[str, int]
    """By status."""
    work: dict[str, int]
    """Open units: `waiting` for a worker, `held` by one, or `faulted` and waiting to retry."""
    longest_wait: float
    steps: int
    alarms: int
    """Jobs whose feedback belies their bound."""
    usage: dict[str, Usage]


def overview(database: Database) -> Overview:
    state = case((work.c.fault.is_not(None), "faulted"), (work.c.free_at > now(), "held"), else_="waiting")
    sums = [func.sum(usage.c[name]) for name in ("calls", "input_tokens", "output_tokens", "usd")]
    counts = select(jobs.c.status, func.count()).group_by(jobs.c.status)
    with database.reading() as connection:
        statuses = dict(connection.execute(counts.where(jobs.c.kind == "job")).all())
        alarms = connection.scalar(select(func.count(jobs.c.alarm)))
        states = Counter(connection.scalars(open_work(state)))
        longest_wait = connection.scalar(
            open_work(now() - func.min(work.c.woken_at)).where(work.c.woken_at > 0)
        )
        steps = connection.scalar(select(func.sum(work.c.position)).where(work.c.stage == "sample"))
        roles = connection.execute(select(usage.c.role, *sums).group_by(usage.c.role)).all()
    return Overview(
        jobs={status: statuses.get(status, 0) for status in get_args(Status)},
        work={name: states[name] for name in ("waiting", "held", "faulted")},
        longest_wait=longest_wait or 0.0,
        steps=steps or 0,
        alarms=alarms or 0,
        usage={
            role: Usage(int(calls), int(read), int(written), usd) for role, calls, read, written, usd in roles
        },
    )
