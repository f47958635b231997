"""How fast work is going, and whether it has stalled."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import case, func, select

from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import jobs, now, work

SLOW_STEP_SECONDS = 900
"""A worker that holds a job and has made no step for so long is likely stuck."""


@dataclass(frozen=True)
class Momentum:
    """Since the work was last started or resumed."""

    seconds: float
    steps: int
    remaining: int
    silence: float
    """Seconds since its latest step."""
    is_held: bool
    acceptance: float | None
    """The share of its chains' steps so far that changed a prompt, warm-up included."""

    @property
    def seconds_left(self) -> float | None:
        return self.seconds / self.steps * self.remaining if self.steps > 0 else None

    def is_stalled(self, lease_seconds: float) -> bool:
        usual = (self.seconds - self.silence) / self.steps if self.steps > 0 else 0
        return self.silence > (max(SLOW_STEP_SECONDS, 10 * usual) if self.is_held else lease_seconds)


def momentum(database: Database, ids: Collection[str]) -> dict[str, Momentum]:
    """An imported job has none."""
    query = (
        select(
            jobs.c.id,
            jobs.c.started_at,
            jobs.c.started_from,
            now().label("now"),
            func.sum(work.c.position).label("done"),
            func.sum(work.c.size).label("total"),
            func.max(work.c.progressed_at).label("progressed_at"),
            func.count(case((~work.c.done & (work.c.free_at > now()), 1))).label("held"),
            func.sum(work.c.accepted).label("accepted"),
            func.sum(case((work.c.stage == "sample", work.c.position), else_=0)).label("proposed"),
        )
        .join(work, work.c.job_id == jobs.c.id)
        .where(jobs.c.id.in_(ids))
        .group_by(jobs.c.id)
    )
    with database.reading() as connection:
        return {
            row.id: Momentum(
                seconds=row.now - row.started_at,
                steps=0 if row.started_from is None else row.done - row.started_from,
                remaining=row.total - row.done,
                silence=row.now - max(row.progressed_at, row.started_at),
                is_held=row.held > 0,
                acceptance=row.accepted / row.proposed if row.proposed else None,
            )
            for row in connection.execute(query)
        }
