"""What the operations page and the metrics read: heartbeats, activity, totals and rates of progress."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, get_args

from sqlalchemy import BigInteger, ColumnElement, and_, bindparam, case, cast, delete, exists, func, select

from textual_bayes.common.telemetry import Event, Tally
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.runs import Status
from textual_bayes.storage.database import Database
from textual_bayes.storage.runs import open_work
from textual_bayes.storage.tables import (
    activity,
    dismissals,
    jobs,
    names,
    now,
    predictions,
    usage,
    work,
    workers,
)

WINDOW_MINUTES = 60
KEPT_MINUTES = 7 * 24 * 60
"""How long the totals of calls and predictions are kept."""
REPORT_SECONDS = 10
SILENT_WORKER_SECONDS = 3600
"""How long a worker that stopped without signing off stays listed."""
SLOW_STEP_SECONDS = 900
"""How long a worker may hold a run without making a step before the run counts as stalled."""

_FORGOTTEN = workers.c.seen_at < now() - SILENT_WORKER_SECONDS - workers.c.lease_seconds


@dataclass(frozen=True)
class Heartbeat:
    id: str
    host: str
    pid: int
    concurrency: int
    lease_seconds: float
    busy: int = 0


_HEARTBEAT = tuple(Heartbeat.__dataclass_fields__)


@dataclass(frozen=True)
class WorkerStatus:
    heartbeat: Heartbeat
    age: float
    """The seconds since the worker started."""
    silence: float

    @property
    def is_alive(self) -> bool:
        return self.silence < self.heartbeat.lease_seconds


@dataclass(frozen=True)
class Activity:
    minutes_ago: int
    """The age of the latest minute that it counts."""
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
        """Adds the tallies to this minute's totals."""
        with self._database.writing() as connection:
            minute = _minute(connection.execute(select(now())).scalar_one())
            for event, tally in sorted(tallies.items()):  # A fixed order prevents deadlocks.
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

    def recent(self, minutes: int = WINDOW_MINUTES, step: int = 1) -> list[Activity]:
        """Returns the activity of the last `minutes`, oldest first, with `step` minutes to a total."""
        with self._database.reading() as connection:
            current = _minute(connection.execute(select(now())).scalar_one())
            own, event = activity.c, activity.c[Event._fields]
            totals = (
                select(
                    *event,
                    func.max(own.minute).label("minute"),
                    func.sum(own.number).label("number"),
                    func.sum(own.seconds).label("seconds"),
                    func.max(own.slowest).label("slowest"),
                )
                .where(own.minute > current - minutes, own.minute <= current)
                .group_by(*event, (current - own.minute) // step)
                .subquery()
            )
            latest = and_(*(own[name] == totals.c[name] for name in ("minute", *Event._fields)))
            query = select(totals, own.detail).join(activity, latest).order_by(totals.c.minute)
            return [
                Activity(
                    current - row.minute,
                    Event(row.kind, row.subject, row.outcome),
                    Tally(int(row.number), row.seconds, row.slowest, row.detail),
                )
                for row in connection.execute(query)
            ]

    def dismiss(self, key: str, seconds: float) -> None:
        """Remembers for so long that a user has ended something, such as a session or a warning."""
        statement = self._database.upsert(dismissals).values(key=key, expires_at=now() + seconds)
        with self._database.writing() as connection:
            connection.execute(statement.on_conflict_do_nothing())

    def dismissed(self, keys: Collection[str]) -> set[str]:
        query = select(dismissals.c.key).where(dismissals.c.key.in_(keys), dismissals.c.expires_at > now())
        with self._database.reading() as connection:
            return set(connection.scalars(query))

    def purge(self) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(activity).where(activity.c.minute < now() / 60 - KEPT_MINUTES))
            connection.execute(delete(dismissals).where(dismissals.c.expires_at < now()))
            connection.execute(delete(workers).where(_FORGOTTEN))


def _minute(seconds: float) -> int:
    return int(seconds // 60)


@dataclass(frozen=True)
class Overview:
    jobs: dict[str, int]
    """The number of jobs in each status."""
    work: dict[str, int]
    """The number of open units: `waiting` for a worker, `held` by one, or `faulted` and waiting to retry."""
    longest_wait: float
    steps: int
    alarms: int
    """The number of jobs in service whose feedback contradicts their error bound."""
    usage: dict[str, Usage]


def overview(database: Database) -> Overview:
    state = case((work.c.fault.is_not(None), "faulted"), (work.c.free_at > now(), "held"), else_="waiting")
    sums = [
        func.sum(usage.c[name]) for name in ("calls", "input_tokens", "output_tokens", "usd", "cached_tokens")
    ]
    counts = select(jobs.c.status, func.count()).group_by(jobs.c.status)
    with database.reading() as connection:
        statuses = dict(connection.execute(counts.where(jobs.c.kind == "job")).all())
        alarms = connection.scalar(select(func.count()).where(jobs.c.alarm.is_not(None), ~_is_retired()))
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
            role: Usage(int(calls), int(read), int(written), usd, int(cached))
            for role, calls, read, written, usd, cached in roles
        },
    )


def _is_retired() -> ColumnElement[bool]:
    """Returns the condition that a job's name points at another, and that nobody has asked it since."""
    holder = jobs.alias("holder")
    # A process reports its predictions a few seconds late, and they are kept by the minute.
    start = 60 * cast(activity.c.minute, BigInteger) - REPORT_SECONDS
    asked_since = exists().where(
        activity.c.subject == jobs.c.id, start > names.c.chosen_at, start > holder.c.finished_at
    )
    return exists().where(
        names.c.name == jobs.c.config["name"].as_string(),
        names.c.job_id != jobs.c.id,
        holder.c.id == names.c.job_id,
        ~asked_since.correlate(jobs, names, holder),
    )


class Watched(NamedTuple):
    """A watched job is one in service that an operator should know about."""

    id: str
    name: str | None
    alarm: str | None
    answers_nothing: bool


def jobs_in_trouble(database: Database) -> list[Watched]:
    """Returns the jobs in service that have an alarm, and those that hold a name but answer nothing."""
    served = jobs.alias("served")
    is_silent = and_(names.c.name.is_not(None), served.c.result["coverage"].as_float() == 0)
    query = (
        select(jobs.c.id, names.c.name, jobs.c.alarm, case((is_silent, True), else_=False))
        .outerjoin(served, served.c.id == jobs.c.calibration_id)
        .outerjoin(names, names.c.job_id == jobs.c.id)
        .where(jobs.c.kind == "job", is_silent | jobs.c.alarm.is_not(None))
        .order_by(jobs.c.id.desc())
    )
    with database.reading() as connection:
        retired = set(connection.scalars(select(jobs.c.id).where(jobs.c.alarm.is_not(None), _is_retired())))
        return [Watched(*row) for row in connection.execute(query) if row.id not in retired]


class Abstention(NamedTuple):
    reason: str | None
    seconds_ago: float
    is_current: bool
    """Whether it was made under the calibration that the job now serves."""


def latest_abstentions(database: Database, ids: Collection[str], limit: int) -> dict[str, list[Abstention]]:
    """Returns each job's stored abstentions since its last stored answer, newest first."""
    own = predictions.c
    newest = select(own.id).where(own.job_id == bindparam("job")).order_by(own.id.desc())
    answered = newest.filter_by(abstain=False).limit(1).correlate(None).scalar_subquery()
    served = select(jobs.c.calibration_id).where(jobs.c.id == bindparam("job")).scalar_subquery()
    query = (
        newest.filter_by(abstain=True)
        .where(own.id > func.coalesce(answered, ""))
        .add_columns(own.is_own, own.abstain_reason, now() - own.created_at)
        .add_columns(own.calibration_id.is_not_distinct_from(served))
        .limit(limit)
    )
    with database.reading() as connection:
        return {
            job: [Abstention(*row) for _, is_own, *row in connection.execute(query, {"job": job}) if is_own]
            for job in ids
        }


class StoppedRun(NamedTuple):
    id: str
    kind: str
    owner: str | None
    name: str | None
    error: str | None
    finished_at: float
    seconds_ago: float


def stopped_runs(database: Database, seconds: float, limit: int) -> list[StoppedRun]:
    """Returns the runs that have lately failed or reached a cap, and have not been resumed."""
    name, ended = jobs.c.config["name"].as_string(), jobs.c.finished_at
    query = (
        select(*jobs.c["id", "kind", "owner"], name, jobs.c.error, ended, now() - ended)
        .where(jobs.c.status.in_(("failed", "budget_exhausted")), ended > now() - seconds)
        .order_by(ended.desc())
    )
    with database.reading() as connection:
        return [StoppedRun._make(row) for row in connection.execute(query.limit(limit))]


def run_started_with(database: Database, idempotency_key: str | None) -> str | None:
    """Returns the id of the run that was started with a key, if any was."""
    if idempotency_key is None:
        return None
    with database.reading() as connection:
        found: str | None = connection.scalar(select(jobs.c.id).filter_by(idempotency_key=idempotency_key))
        return found


def name_holders(database: Database, wanted: Collection[str | None]) -> dict[str, str]:
    """Returns the id of the job that each of some names points at, where one does."""
    query = select(names.c.name, names.c.job_id).where(names.c.name.in_(list(filter(None, wanted))))
    with database.reading() as connection:
        return dict(connection.execute(query).all())


def alarms_of(database: Database, ids: Collection[str]) -> dict[str, str | None]:
    with database.reading() as connection:
        return dict(connection.execute(select(jobs.c.id, jobs.c.alarm).where(jobs.c.id.in_(ids))).all())


@dataclass(frozen=True)
class ProgressRate:
    """A progress rate measures a run since it was last started or resumed."""

    seconds: float
    steps: int
    remaining: int
    silence: float
    """The seconds since the run's latest step."""
    is_held: bool
    acceptance: float | None
    """The share of its chains' steps so far that changed a prompt, warm-up included."""

    @property
    def seconds_left(self) -> float | None:
        return self.seconds / self.steps * self.remaining if self.steps > 0 else None

    def is_stalled(self, lease_seconds: float) -> bool:
        usual = (self.seconds - self.silence) / self.steps if self.steps > 0 else 0
        return self.silence > (max(SLOW_STEP_SECONDS, 10 * usual) if self.is_held else lease_seconds)


def progress_rates(database: Database, ids: Collection[str]) -> dict[str, ProgressRate]:
    """Returns the progress rate of each run, by id. An imported job has none."""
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
            row.id: ProgressRate(
                seconds=row.now - row.started_at,
                steps=0 if row.started_from is None else row.done - row.started_from,
                remaining=row.total - row.done,
                silence=row.now - max(row.progressed_at, row.started_at),
                is_held=row.held > 0,
                acceptance=row.accepted / row.proposed if row.proposed else None,
            )
            for row in connection.execute(query)
        }
