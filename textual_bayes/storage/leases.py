"""Leases on units of work. A write that depends on a unit's state carries its lease's fencing number."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy import (
    ColumnElement,
    Connection,
    Update,
    and_,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    tuple_,
    update,
)

from textual_bayes.calibration.hearing import Transcript
from textual_bayes.common.text import storable
from textual_bayes.errors import TextualBayesError
from textual_bayes.evaluation.questions import Answer
from textual_bayes.sampler.state import Record, State
from textual_bayes.schemas.runs import ACTIVE, Status
from textual_bayes.storage.database import Database
from textual_bayes.storage.promotion import offer_name
from textual_bayes.storage.records import Unit
from textual_bayes.storage.runs import end_job, lock_job, open_work
from textual_bayes.storage.tables import answers, hearings, jobs, now, steps, work

_STATE: TypeAdapter[State | None] = TypeAdapter(State | None)

_HEALTHY = {"crashes": 0, "fault": None, "fault_since": None}

_FREE = work.c.free_at <= now()
_WAITING = and_(_FREE, work.c.woken_at > 0)

_INSERT_STEP = insert(steps)
_FENCED_UPDATE = update(work).where(
    work.c.job_id == bindparam("held_job"),
    work.c.stage == bindparam("held_stage"),
    work.c.part == bindparam("held_part"),
    work.c.fence == bindparam("held_fence"),
)
_PROGRESS = _FENCED_UPDATE.values(progressed_at=now())
_STEP = _PROGRESS.values(accepted=work.c.accepted + bindparam("gained"))
_OF_RUN = update(work).where(work.c.job_id == bindparam("own_job"), ~work.c.done)
_MOVE_ON = _OF_RUN.where(work.c.stage == bindparam("own_stage"), work.c.part == bindparam("own_part")).values(
    position=work.c.position + bindparam("steps"), progressed_at=now(), crashes=0
)
_END_OUTAGE = _OF_RUN.where(work.c.fault.is_not(None), work.c.crashes == 0).values(
    fault=None, fault_since=None
)


class LeaseLost(TextualBayesError):
    """The lease is lost: another worker has the unit, or its run has ended. The slice must write no more."""


@dataclass(frozen=True, eq=False)
class Lease:
    """A lease is a claim on a unit, with the unit as it stood when it was claimed."""

    unit: Unit
    fence: int
    position: int
    size: int
    state: State | None
    crashes: int
    """How many claims in a row ended in a crash just before this one."""
    fault: str | None


class WorkQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take_due(self, patience: float | None = None, job_ids: Collection[str] | None = None) -> list[Unit]:
        """Wakes and returns the free units that are owed a message, or have waited `patience` seconds."""
        key = (work.c.job_id, work.c.stage, work.c.part)
        owed = work.c.woken_at == 0 if patience is None else work.c.woken_at <= now() - patience
        due = open_work(*key, job_ids=job_ids).where(_FREE, owed).with_for_update(of=work, skip_locked=True)
        statement = (
            update(work).where(tuple_(*key).in_(due.correlate(None))).values(woken_at=now()).returning(*key)
        )
        with self._database.writing() as connection:
            return sorted(Unit(*row) for row in connection.execute(statement))

    def claim(self, seconds: float, job_ids: Collection[str] | None = None) -> Lease | None:
        """Leases a woken unit of the run with the fewest leases, so that no run can starve another."""
        waiting_since = func.min(case((_WAITING, work.c.woken_at)))
        neediest = (
            open_work(work.c.job_id, job_ids=job_ids)
            .group_by(work.c.job_id)
            .having(waiting_since.is_not(None))
            .order_by(func.count(case((~_FREE, 1))), waiting_since)
        )
        while True:
            with self._database.writing() as connection:
                if (job_id := connection.scalar(neediest.limit(1))) is None:
                    return None
                if lease := _claim_in(connection, job_id, seconds):  # Unless another worker was quicker.
                    return lease

    def renew(self, lease: Lease, seconds: float) -> None:
        with self._database.writing() as connection:
            _update(connection, lease, free_at=now() + seconds)

    def check(self, lease: Lease) -> None:
        """Raises `LeaseLost` unless the lease is still held. It writes nothing."""
        with self._database.reading() as connection:
            if connection.scalar(select(work.c.fence).where(_is(lease.unit))) != lease.fence:
                raise _lost(lease.unit)

    def save_start(self, lease: Lease, state: State) -> None:
        with self._database.writing() as connection:
            _update(connection, lease, _PROGRESS, state=to_jsonable_python(state), **_HEALTHY)
            connection.execute(_INSERT_STEP, _step_row(lease, 0, state, None))

    def save_step(self, lease: Lease, step: int, state: State, record: Record, moved: bool = True) -> None:
        """Commits a step together with the chain's new state, which is only rewritten if it `moved`."""
        changes = {"state": to_jsonable_python(state)} if moved else {}
        row = _step_row(lease, step, state, record)
        gained = int(record.outcome == "accepted" and record.move != "refresh")
        with self._database.writing() as connection:
            _update(connection, lease, _STEP, position=step, gained=gained, **changes, **_HEALTHY)
            connection.execute(_INSERT_STEP, row)

    def save_answer(self, lease: Lease, place: int, answer: Answer) -> None:
        row = {"job_id": lease.unit.job_id, "place": place, "answer": to_jsonable_python(answer)}
        with self._database.writing() as connection:
            _update(connection, lease, _PROGRESS, position=place + 1 - lease.unit.part, **_HEALTHY)
            connection.execute(insert(answers), row)

    def save_hearings(self, lease: Lease, replies: Transcript, position: int) -> None:
        rows = [
            {"job_id": lease.unit.job_id, "speaker": speaker, "row": row, "heard": to_jsonable_python(heard)}
            for (speaker, row), heard in replies.items()
        ]
        with self._database.writing() as connection:
            _update(connection, lease, _PROGRESS, position=min(position, lease.size), **_HEALTHY)
            if rows:
                connection.execute(insert(hearings), rows)

    def reopen_answers(self, lease: Lease, places: Collection[int], error: str) -> None:
        """Fails the run, so that resuming it asks these questions again."""
        job_id = lease.unit.job_id
        forget = delete(answers).where(answers.c.job_id == job_id, answers.c.place == bindparam("at"))
        with self._database.writing() as connection:
            lock_job(connection, job_id)
            _update(connection, lease, free_at=0)
            connection.execute(forget, [{"at": place} for place in places])
            answering = update(work).where(work.c.job_id == job_id, work.c.stage == "answer")
            connection.execute(answering.values(done=False, position=0))
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(stage="answer"))
            end_job(connection, job_id, "failed", error)

    def release(self, lease: Lease, woken: bool) -> None:
        """Gives the unit back. If `woken`, the caller queues its next slice, so the sweep need not."""
        with self._database.writing() as connection:
            _update(
                connection, lease, fence=lease.fence + 1, free_at=0, woken_at=now() if woken else 0, crashes=0
            )

    def postpone(self, lease: Lease, seconds: float, fault: str, crashed: bool = False) -> None:
        """Gives the unit back after a fault, to be retried in `seconds`."""
        with self._database.writing() as connection:
            _update(
                connection,
                lease,
                fence=lease.fence + 1,
                free_at=now() + seconds,
                crashes=work.c.crashes if crashed else 0,
                fault=storable(fault),
                fault_since=func.coalesce(work.c.fault_since, now()),
            )

    def seconds_at_fault(self, unit: Unit) -> float:
        """Returns how long the unit has met faults without making a step."""
        with self._database.reading() as connection:
            return connection.scalar(select(now() - work.c.fault_since).where(_is(unit))) or 0.0

    def finish(
        self,
        lease: Lease,
        phases: Sequence[str],
        also: Callable[[Connection], object] | None = None,
        /,
        **results: object,
    ) -> None:
        """Ends the unit, stores `results` on its run, and opens the next of `phases` if this one is done.

        `also` runs in the same transaction.
        """
        job_id, changes = lease.unit.job_id, to_jsonable_python(results)
        unfinished = select(work.c.stage).where(work.c.job_id == job_id, ~work.c.done).distinct()
        with self._database.writing() as connection:
            job = lock_job(connection, job_id)
            ending = {"fence": lease.fence + 1, "done": True, "position": lease.size}
            _update(connection, lease, _PROGRESS, **ending, **_HEALTHY)
            assert job is not None, "its work exists"
            if also:
                also(connection)
            if stages := connection.scalars(unfinished).all():
                changes["stage"] = min(stages, key=phases.index)
            else:
                end_job(connection, job_id, "succeeded")
                if job.kind == "job":
                    offer_name(self._database, connection, job_id)
            if changes:
                connection.execute(update(jobs).where(jobs.c.id == job_id).values(changes))

    def stop_job(self, lease: Lease, status: Status, error: str) -> None:
        """Ends the unit's whole run, which can be resumed later."""
        with self._database.writing() as connection:
            lock_job(connection, lease.unit.job_id)
            _update(connection, lease, free_at=0)
            end_job(connection, lease.unit.job_id, status, error)


def note_progress(connection: Connection, unit: Unit, steps: int) -> None:
    """Moves a unit on. The run's other units share its models, so their outage is over too."""
    moved = {"own_job": unit.job_id, "own_stage": unit.stage, "own_part": unit.part, "steps": steps}
    connection.execute(_MOVE_ON, moved)
    connection.execute(_END_OUTAGE, {"own_job": unit.job_id})


def _claim_in(connection: Connection, job_id: str, seconds: float) -> Lease | None:
    job = lock_job(connection, job_id)
    if job is None or job.status not in ACTIVE:
        return None
    waiting = (work.c.job_id == job_id, work.c.stage == job.stage, ~work.c.done, _WAITING)
    oldest = (
        select(work.c.part).where(*waiting).order_by(work.c.woken_at, work.c.part).limit(1).correlate(None)
    )
    row = connection.execute(
        update(work)
        .where(*waiting, work.c.part == oldest.scalar_subquery())
        .values(fence=work.c.fence + 1, free_at=now() + seconds, woken_at=0, crashes=work.c.crashes + 1)
        .returning(work)
    ).first()
    if row is None:
        return None
    if job.status == "queued":
        done = select(func.sum(work.c.position)).where(work.c.job_id == job_id).scalar_subquery()
        taken_up = {"status": "running", "started_at": now(), "started_from": done}
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(taken_up))
    unit, state = Unit(job_id, row.stage, row.part), _STATE.validate_python(row.state)
    return Lease(unit, row.fence, row.position, row.size, state, row.crashes - 1, row.fault)


def _step_row(lease: Lease, step: int, state: State, record: Record | None) -> dict[str, Any]:
    return {
        "job_id": lease.unit.job_id,
        "chain": lease.unit.part,
        "step": step,
        "prompts": state.texts,
        "log_likelihood": state.fit.total,
        "length": state.length,
        "demonstrations": state.demonstrations,
        "record": to_jsonable_python(record),
    }


def _is(unit: Unit) -> ColumnElement[bool]:
    return and_(work.c.job_id == unit.job_id, work.c.stage == unit.stage, work.c.part == unit.part)


def _update(connection: Connection, lease: Lease, fenced: Update = _FENCED_UPDATE, /, **values: Any) -> None:
    """Updates the leased unit, or raises `LeaseLost` if its fencing number has moved on."""
    job_id, stage, part = lease.unit
    held = {"held_job": job_id, "held_stage": stage, "held_part": part, "held_fence": lease.fence}
    # Plain values go as parameters, which spares building a new statement for every step.
    computed = {name: value for name, value in values.items() if isinstance(value, ColumnElement)}
    plain = {name: value for name, value in values.items() if name not in computed}
    statement = fenced.values(computed) if computed else fenced
    if connection.execute(statement, held | plain).rowcount != 1:
        raise _lost(lease.unit)


def _lost(unit: Unit) -> LeaseLost:
    return LeaseLost(f"the lease on {unit.stage} {unit.part} of {unit.job_id} is no longer held")
