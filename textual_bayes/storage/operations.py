"""What every process reports for the operations page: workers' heartbeats, and the last hour's activity."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import case, delete, func, select

from textual_bayes.metrics import Event, Tally
from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import activity, now, workers

WINDOW_MINUTES = 60
SILENT_WORKER_SECONDS = 3600
"""A worker that stopped without a word stays listed for so long."""


@dataclass(frozen=True)
class Heartbeat:
    id: str
    host: str
    pid: int
    concurrency: int
    lease_seconds: float
    busy: int = 0


@dataclass(frozen=True)
class WorkerStatus:
    heartbeat: Heartbeat
    age: float
    """Seconds since it started."""
    silence: float

    @property
    def is_alive(self) -> bool:
        return self.silence < self.heartbeat.lease_seconds


@dataclass(frozen=True)
class Activity:
    minutes_ago: int
    event: Event
    tally: Tally


class OperationsStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def beat(self, heartbeat: Heartbeat) -> None:
        statement = self._database.upsert(workers).values(**vars(heartbeat), started_at=now(), seen_at=now())
        latest = {"seen_at": now(), "busy": heartbeat.busy}
        with self._database.writing() as connection:
            connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=latest))

    def sign_off(self, worker_id: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(workers).where(workers.c.id == worker_id))

    def workers(self) -> list[WorkerStatus]:
        query = select(now() - workers.c.started_at, now() - workers.c.seen_at, *workers.c[_HEARTBEAT])
        query = query.where(~_FORGOTTEN).order_by(workers.c.started_at)
        with self._database.reading() as connection:
            return [
                WorkerStatus(Heartbeat(*own), age, silence)
                for age, silence, *own in connection.execute(query)
            ]

    def record(self, tallies: Mapping[Event, Tally]) -> None:
        """Add to this minute's totals."""
        with self._database.writing() as connection:
            minute = _minute(connection.execute(select(now())).scalar_one())
            for event, tally in sorted(tallies.items()):  # In one order, so that two cannot deadlock.
                statement = self._database.upsert(activity).values(
                    minute=minute, **event._asdict(), **vars(tally)
                )
                new, old = statement.excluded, activity.c
                sums = {
                    "number": old.number + new.number,
                    "seconds": old.seconds + new.seconds,
                    "slowest": case((new.slowest > old.slowest, new.slowest), else_=old.slowest),
                    "detail": func.coalesce(new.detail, old.detail),
                }
                keys = ["minute", *Event._fields]
                connection.execute(statement.on_conflict_do_update(index_elements=keys, set_=sums))

    def recent(self) -> list[Activity]:
        """Oldest first."""
        with self._database.reading() as connection:
            current = _minute(connection.execute(select(now())).scalar_one())
            query = select(activity).where(
                activity.c.minute > current - WINDOW_MINUTES, activity.c.minute <= current
            )
            return [
                Activity(
                    current - row.minute,
                    Event(row.kind, row.subject, row.outcome),
                    Tally(row.number, row.seconds, row.slowest, row.detail),
                )
                for row in connection.execute(query.order_by(activity.c.minute))
            ]

    def purge(self) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(activity).where(activity.c.minute < now() / 60 - WINDOW_MINUTES))
            connection.execute(delete(workers).where(_FORGOTTEN))


_HEARTBEAT = tuple(Heartbeat.__dataclass_fields__)
_FORGOTTEN = workers.c.seen_at < now() - SILENT_WORKER_SECONDS - workers.c.lease_seconds


def _minute(seconds: float) -> int:
    return int(seconds // 60)
