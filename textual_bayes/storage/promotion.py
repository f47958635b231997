"""The one rule for what goes into service: which job takes a name, and which calibration a job uses.

A promotion locks the job that is in service before it reads it, so no other can come between the two.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, select, update

from textual_bayes.calibration.decider import Calibration, Promises
from textual_bayes.schemas.config import CalibrationOptions
from textual_bayes.storage.database import Database
from textual_bayes.storage.records import JobVersion
from textual_bayes.storage.runs import add_warnings, lock_job
from textual_bayes.storage.tables import AnyRow, jobs, names

_CALIBRATION: TypeAdapter[Calibration | None] = TypeAdapter(Calibration | None)

Time = float | ColumnElement[float]
Rates = dict[tuple[str, str], float]
"""Promised rates, by the field that asks for each and by label."""


@dataclass(frozen=True)
class Offer:
    """An offer is what a job gives its callers under one calibration, beside what was asked of it."""

    calibration: Calibration | None
    asked: Promises
    needs_rows: bool
    """Whether anything was asked for that too few rows cannot give."""

    @property
    def rates(self) -> Rates:
        if self.calibration and (guarantee := self.calibration.guarantee):
            return {("alpha", ""): guarantee.alpha} if self.calibration.calibrated else {}
        return _rates(self.calibration.promises) if self.calibration else {}

    @property
    def is_short(self) -> bool:
        return self.needs_rows and (
            not self.calibration or self.calibration.rows < self.calibration.rows_needed
        )

    @property
    def answers_nothing(self) -> bool:
        own = self.calibration
        return (
            own is not None
            and bool(own.promises or own.guarantee)
            and (own.threshold is None or own.coverage == 0)
        )


def _objections(new: Offer, old: Offer, inherited: list[str]) -> Iterator[str]:
    """Yields each reason why `new` must not replace `old` unasked. It took over the `inherited` promises."""
    if new.answers_nothing and not old.answers_nothing:
        yield "it would abstain on everything"
    if (new.is_short and not (old.is_short or old.answers_nothing)) or (
        (old.rates.keys() & _rates(new.asked).keys()) - new.rates.keys()
    ):
        yield "it did not get the bound that it asked for" if new.asked else "too few rows could be used"
    for promise, rate in old.rates.items():
        if promise[0] in inherited and new.rates.get(promise, math.inf) > rate:
            yield f"it does not keep the {promise[0]} that is now in force"


def offer_name(database: Database, connection: Connection, job_id: str) -> None:
    """Gives a job that has just succeeded its name, if the rule allows. If not, the job says why."""
    job = _row(connection, job_id)
    name, promote = job.config["name"], job.config["promote"]
    if name is None or promote is False:
        return
    taking = database.upsert(names).values(name=name, job_id=job_id, chosen_at=job.created_at)
    while (held := _lock_holder(connection, name)) is None:
        if connection.scalar(taking.on_conflict_do_nothing().returning(names.c.name)):
            return
    holder = _row(connection, held.job_id)
    new, old = _offer(connection, job), _offer(connection, holder)
    is_broken = job.refit and job.refit["live_fault"] and JobVersion(*job.against).id == holder.id
    # An extension's rows and bound are those that its parent had when it was asked for.
    chosen_at = max(held.chosen_at, holder.chosen_at if job.parent else 0)
    reason = _reason_to_wait(job, new, None if is_broken else old, chosen_at) or _refit_fault(job, holder)
    if reason and not promote:
        warning = f"it was not promoted, because {reason}: the name {name!r} stays with {holder.id}"
        add_warnings(connection, job_id, [warning], first=True)
        return
    if lost := sorted(old.rates.keys() - new.rates.keys()):
        lacks = " or ".join(f"{field} for {label!r}" if label else field for field, label in lost)
        warning = (
            f"it has no {lacks if new.rates else 'bound'}, "
            f"and took the name {name!r} from {holder.id}, which has one"
        )
        add_warnings(connection, job_id, [warning], first=True)
    point_name(database, connection, name, job_id, max(held.chosen_at, job.created_at))


def offer_calibration(connection: Connection, calibration_id: str, promote: bool | None) -> None:
    """Makes a job use a calibration that is ready, if the rule allows. If not, the calibration says why."""
    if promote is False:
        return
    run = _row(connection, calibration_id)
    lock_job(connection, run.owner)
    job = _row(connection, run.owner)
    new = _offer_of(run, is_requested=True)
    if not promote and (reason := _reason_to_wait(run, new, _offer(connection, job), job.chosen_at)):
        add_warnings(connection, run.id, [f"it was not promoted, because {reason}"], first=True)
    else:
        serve(connection, job.id, run.id, max(job.chosen_at, run.created_at))


def point_name(database: Database, connection: Connection, name: str, job_id: str, chosen_at: Time) -> None:
    """Points a name at a job, whatever that job offers."""
    claim = {"job_id": job_id, "chosen_at": chosen_at}
    statement = database.upsert(names).values(name=name, **claim)
    connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_=claim))


def serve(connection: Connection, job_id: str, calibration_id: str, chosen_at: Time) -> None:
    """Makes a job use a calibration, whatever that offers."""
    job = update(jobs).where(jobs.c.id == job_id)
    connection.execute(job.where(jobs.c.calibration_id.is_distinct_from(calibration_id)).values(alarm=None))
    connection.execute(job.values(calibration_id=calibration_id, chosen_at=chosen_at))


def _reason_to_wait(run: AnyRow, new: Offer, old: Offer | None, chosen_at: float) -> str | None:
    """Returns why a run must not go into service unasked. `old` is None if its model no longer answers."""
    if chosen_at > run.created_at:
        return "another was chosen after it was started"
    return next(_objections(new, old, run.inherited or []), None) if old else None


def _refit_fault(job: AnyRow, holder: AnyRow) -> str | None:
    """Returns why a refit has not shown that it may replace the job which holds its name."""
    if not job.refit:
        return None
    rival = JobVersion(*job.against)
    if (rival.id, rival.calibration_id) != (holder.id, holder.calibration_id):
        return "it was not compared with the job and the calibration that are now in service"
    if job.refit["is_held_back"]:
        return "it did worse on the same rows" if job.refit["comparison"] else "it could not be compared"
    return None


def _lock_holder(connection: Connection, name: str) -> AnyRow | None:
    """Locks a name and its job, and returns the name's row, or None if it is free or has just moved."""
    if (job_id := connection.scalar(select(names.c.job_id).where(names.c.name == name))) is None:
        return None
    lock_job(connection, job_id)  # First, as deleting that job locks it before its name.
    held = select(names).where(names.c.name == name, names.c.job_id == job_id)
    return connection.execute(held.with_for_update()).first()


def _row(connection: Connection, run_id: str) -> AnyRow:
    return connection.execute(select(jobs).where(jobs.c.id == run_id)).one()


def _offer(connection: Connection, job: AnyRow) -> Offer:
    return _offer_of(_row(connection, job.calibration_id) if job.calibration_id else job)


def _offer_of(run: AnyRow, is_requested: bool = False) -> Offer:
    """Returns a calibration's offer. One that was requested by itself is expected to give a curve."""
    asked = CalibrationOptions.model_validate(run.config["calibration"]).promises
    return Offer(_CALIBRATION.validate_python(run.result), asked, is_requested or bool(asked))


def _rates(promises: Promises) -> Rates:
    misses = {("max_miss", label): each.max_error for label, each in promises.misses.items()}
    return misses | ({("max_error", ""): promises.bound.max_error} if promises.bound else {})
