"""Served predictions, kept for a time so that callers can say how they turned out."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Select,
    bindparam,
    case,
    delete,
    false,
    func,
    insert,
    literal,
    select,
    true,
    tuple_,
    union_all,
    update,
)
from sqlalchemy.exc import IntegrityError

from textual_bayes.calibration.selection import CONFIDENCE_LIMITS, Stratum
from textual_bayes.common.text import shorten
from textual_bayes.errors import NotFound
from textual_bayes.schemas.predictions import Prediction
from textual_bayes.schemas.review import MOST_DRAWN, StoredPrediction, as_target
from textual_bayes.schemas.runs import Page
from textual_bayes.storage.database import Database
from textual_bayes.storage.records import JobVersion, StoredJob
from textual_bayes.storage.tables import AnyRow, jobs, names, now, predictions, traffic
from textual_bayes.task.definition import Question

_KEPT = predictions.c.expires_at > now()
_NEWEST = predictions.c.created_at.desc()
_ADD = insert(predictions).values(created_at=now(), expires_at=now() + bindparam("kept_seconds"))
_HAS_FEEDBACK = predictions.c.targets.is_not(None)
_DRAWN = predictions.c.drawn_at.is_not(None)
_AS_DRAWN = predictions.c["drawn_at", "lot"]
_UNCOUNTED = predictions.c.counted == false()
_TOTALLED = predictions.c["job_id", "calibration_id", "abstain", "is_own", "counted"]
_AT_ONCE = 1000
_REFERENCE = bindparam("reference", type_=jobs.c.id.type)
_NAMED = select(names.c.job_id).where(names.c.name == _REFERENCE).scalar_subquery()
_VERSION = select(*jobs.c[JobVersion._fields]).where(
    jobs.c.id.in_([_REFERENCE, _NAMED]), jobs.c.kind == "job", jobs.c.status == "succeeded"
)


class Served(NamedTuple):
    job_id: str
    question: Question
    answer: str | None


class Reported(NamedTuple):
    question: Question
    targets: tuple[str, ...]
    correct: bool | None
    audited: bool
    """Whether it is in the audit, and so a random sample of the traffic whatever else got feedback."""


class Labelled(NamedTuple):
    confidence: float
    calibrated: bool
    abstain: bool
    bounded: bool
    correct: bool


class PredictionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def version(self, reference: str) -> JobVersion | None:
        """Returns the version of the succeeded job that has this id or name, if there is one."""
        with self._database.reading() as connection:
            row = connection.execute(_VERSION, {"reference": reference}).first()
        return JobVersion(*row) if row else None

    def add(
        self, job: JobVersion, question: Question, prediction: Prediction, days: float, is_own: bool
    ) -> None:
        kept = {"id", "answer", "confidence", "calibrated", "abstain", "abstain_reason", "answered_by"}
        row = prediction.model_dump(include=kept) | {
            "job_id": job.id,
            "calibration_id": job.calibration_id,
            "input": question.input,
            "context": question.context,
            "is_own": is_own,
            "bounded": prediction.bound is not None,
            "kept_seconds": days * 86_400.0,
        }
        with suppress(IntegrityError), self._database.writing() as connection:  # The job may be gone.
            connection.execute(_ADD, row)

    def get(self, prediction_id: str) -> Served:
        with self._database.reading() as connection:
            row = connection.execute(
                select(predictions).where(predictions.c.id == prediction_id, _KEPT)
            ).first()
        if row is None:
            raise NotFound(
                f"no prediction has the id {shorten(prediction_id, 100)!r}: it expired, or was not stored"
            )
        return Served(row.job_id, Question(row.input, row.context), row.answer)

    def label(self, prediction_id: str, targets: Sequence[str], correct: bool | None) -> None:
        statement = update(predictions).where(predictions.c.id == prediction_id)
        with self._database.writing() as connection:
            connection.execute(statement.values(targets=list(targets), correct=correct))

    def count(self, job: StoredJob) -> tuple[int, int]:
        """Returns how many predictions the job's current calibration has made, and how many abstained."""
        totals = select(traffic.c.made, traffic.c.abstained).where(
            traffic.c.job_id == job.id, traffic.c.calibration_id == (job.calibration_id or "")
        )
        latest = select(func.count(), func.count(case((predictions.c.abstain, 1)))).where(
            _UNCOUNTED, *_current(job)
        )
        with self._database.reading() as connection:  # One statement sees each row in one of the two.
            parts = connection.execute(union_all(totals, latest)).all()
        return sum(made for made, _ in parts), sum(abstained for _, abstained in parts)

    def page(
        self,
        job: StoredJob,
        limit: int,
        cursor: str | None = None,
        *,
        abstain: bool | None = None,
        feedback: bool | None = None,
        correct: bool | None = None,
        audit: bool | None = None,
    ) -> Page[StoredPrediction]:
        """Returns a page of the job's predictions, newest first. A filter of None lets all through."""
        own = predictions.c
        query = _of(job.id).order_by(own.id.desc()).limit(limit + 1)
        if feedback is not None:
            query = query.where(_HAS_FEEDBACK if feedback else ~_HAS_FEEDBACK)
        if audit is not None:  # Without the subquery, SQLite would look through them all for the few.
            drawn = _of(job.id, own.id).where(_DRAWN).correlate(None)
            query = query.where(own.id.in_(drawn) if audit else ~_DRAWN)
        if correct is not None:
            query = query.where(_HAS_FEEDBACK, own.correct == correct)
        if cursor:
            query = query.where(own.id < cursor)
        with self._database.reading() as connection:
            # The index keeps abstentions apart, so that a few are found at once among many answers.
            kinds = (False, True) if abstain is None else (abstain,)
            rows = [row for kind in kinds for row in connection.execute(query.where(own.abstain == kind))]
        rows.sort(key=lambda row: row.id, reverse=True)
        items = [_listed(row, job) for row in rows[:limit]]
        return Page[StoredPrediction](items=items, next=items[-1].id if len(rows) > limit else None)

    def find(self, job: StoredJob, prediction_id: str) -> StoredPrediction | None:
        with self._database.reading() as connection:
            row = connection.execute(_of(job.id).where(predictions.c.id == prediction_id)).first()
        return _listed(row, job) if row else None

    def count_waiting(self, job_id: str, most: int) -> int:
        """Returns how many of the job's abstentions have no feedback, counting no further than `most`."""
        own = predictions.c
        waiting = _of(job_id, own.id).where(own.abstain == true(), ~_HAS_FEEDBACK).order_by(own.id.desc())
        with self._database.reading() as connection:
            return len(connection.execute(waiting.limit(most)).all())

    def draw(self, job: StoredJob, size: int) -> list[StoredPrediction]:
        """Draws predictions for the audit until `size` of them wait for feedback, and returns those."""
        own = predictions.c
        waiting = _of(job.id).where(_DRAWN, ~_HAS_FEEDBACK).order_by(*_AS_DRAWN).limit(size)
        with self._database.writing() as connection:
            if drawn := _next_lots(connection, job.id, size - len(connection.execute(waiting).all())):
                # They share one time, so that their lots decide their order.
                marking = update(predictions).where(own.id.in_(drawn), ~_DRAWN)
                connection.execute(marking.values(drawn_at=connection.scalar(select(now()))))
            return [_listed(row, job) for row in connection.execute(waiting)]

    def count_audited(self, job_id: str) -> int:
        with self._database.reading() as connection:
            return len(_audited(connection, job_id))

    def labelled(self, job: StoredJob, limit: int) -> list[Labelled]:
        """Returns the latest graded predictions under the job's current calibration."""
        graded = predictions.c.correct.is_not(None)
        query = select(*predictions.c[Labelled._fields]).where(*_current(job), graded)
        with self._database.reading() as connection:
            return [Labelled(*row) for row in connection.execute(query.order_by(_NEWEST).limit(limit))]

    def audited(self, job: StoredJob, limit: int) -> list[Labelled]:
        """Returns what `labelled` would, if only the audit had feedback."""
        with self._database.reading() as connection:
            columns = predictions.c[(*Labelled._fields, "calibration_id", "is_own", "created_at")]
            rows = _audited(connection, job.id, *columns)
        return [
            Labelled(*row[: len(Labelled._fields)])
            for row in sorted(rows, key=lambda row: row.created_at, reverse=True)
            if row.calibration_id == job.calibration_id and row.is_own and row.correct is not None
        ][:limit]

    def with_targets(self, job_id: str, limit: int) -> list[Reported]:
        """Returns the questions that have feedback, under any calibration: the audit, and then the latest."""
        columns = predictions.c["id", "input", "context", "targets", "correct"]
        with self._database.reading() as connection:
            audit = {row.id: row for row in _audited(connection, job_id, *columns)}
            query = _of(job_id, *columns).where(_HAS_FEEDBACK).order_by(_NEWEST).limit(limit)
            others = [row for row in connection.execute(query) if row.id not in audit]
        return [
            Reported(Question(row.input, row.context), tuple(row.targets), row.correct, row.id in audit)
            for row in [*audit.values(), *others][:limit]
        ]

    def strata(self, job: StoredJob, audit_only: bool = False) -> dict[str | None, list[Stratum]]:
        """Returns the job's predictions in strata, for each calibration under which some have feedback."""
        own, made = predictions.c, predictions.c.created_at
        with self._database.reading() as connection:
            is_labelled = _is_audited(connection, job.id) if audit_only else _HAS_FEEDBACK
            periods = (
                select(own.calibration_id, func.min(made), func.max(made))
                .where(own.job_id == job.id, is_labelled, _KEPT)
                .group_by(own.calibration_id)
            )
            return {
                calibration_id: _strata(
                    connection, job, calibration_id, made.between(first, last), is_labelled
                )
                for calibration_id, first, last in connection.execute(periods).all()
            }

    def set_alarm(self, job: StoredJob, alarm: str | None) -> None:
        statement = update(jobs).where(jobs.c.id == job.id, jobs.c.calibration_id == job.calibration_id)
        with self._database.writing() as connection:
            connection.execute(statement.values(alarm=alarm))

    def purge(self) -> None:
        """Deletes expired predictions."""
        self._delete(predictions.c.expires_at <= now())

    def forget(self, job_id: str) -> None:
        """Deletes a job's predictions."""
        self._delete(predictions.c.job_id == job_id)

    def tally(self) -> None:
        """Adds the latest predictions to the running totals, so that storing one need not wait for those."""
        marking = update(predictions).where(_some(_UNCOUNTED)).values(counted=True)
        self._in_batches(marking.returning(*_TOTALLED), sign=1)

    def _delete(self, condition: ColumnElement[bool]) -> None:
        self._in_batches(delete(predictions).where(_some(condition)).returning(*_TOTALLED), sign=-1)

    def _in_batches(self, statement: Executable, sign: int) -> None:
        """Repeats a statement and applies its rows to the totals, in turns too short to hold up others."""
        while True:
            with self._database.writing() as connection:
                began, rows = time.monotonic(), connection.execute(statement).all()
                self._add_to_totals(connection, rows, sign)
            if len(rows) < _AT_ONCE:
                return
            time.sleep(time.monotonic() - began)  # SQLite's waiting writers do not queue, and need a gap.

    def _add_to_totals(self, connection: Connection, rows: Sequence[AnyRow], sign: int) -> None:
        counts = Counter(
            (job_id, calibration_id or "", abstain)
            for job_id, calibration_id, abstain, is_own, counted in rows
            if is_own and counted
        )
        for (job_id, calibration_id, abstain), count in sorted(
            counts.items()
        ):  # The order prevents deadlocks.
            change = {"made": sign * count, "abstained": sign * count * abstain}
            statement = self._database.upsert(traffic).values(
                job_id=job_id, calibration_id=calibration_id, **change
            )
            sums = {name: traffic.c[name] + amount for name, amount in change.items()}
            connection.execute(statement.on_conflict_do_update(index_elements=traffic.primary_key, set_=sums))


def _of(job_id: str, *columns: ColumnElement[Any]) -> Select[Any]:
    return select(*(columns or predictions.c)).where(predictions.c.job_id == job_id, _KEPT)


def _listed(row: AnyRow, job: StoredJob) -> StoredPrediction:
    derived = {
        "target": as_target(row.targets, job.config.task),
        "audit": row.drawn_at is not None,
        "answered_by": row.answered_by or "answer",
    }
    return StoredPrediction(**row._asdict() | derived)


def _next_lots(connection: Connection, job_id: str, wanted: int) -> list[str]:
    """Returns the next predictions by lot, until `wanted` of them have no feedback.

    Those that have some are drawn too. Passing over them would leave out the abstentions that were reviewed.
    """
    own = predictions.c
    undrawn = _of(job_id, own.id, _HAS_FEEDBACK.label("has_feedback")).where(~_DRAWN)
    drawn = []
    with connection.execute(undrawn.order_by(own.lot).limit(MOST_DRAWN)) as rows:
        for row in rows:
            if not wanted:
                break
            drawn.append(row.id)
            wanted -= not row.has_feedback
    return drawn


def _audited(connection: Connection, job_id: str, *columns: ColumnElement[Any]) -> list[AnyRow]:
    """Returns the drawn predictions up to the first that has no feedback.

    Those after it do not count yet, or else a reviewer could pick the sample by skipping the hard ones.
    """
    query = _of(job_id, *columns, _HAS_FEEDBACK.label("has_feedback")).where(_DRAWN).order_by(*_AS_DRAWN)
    return list(takewhile(lambda row: row.has_feedback, connection.execute(query).all()))


def _is_audited(connection: Connection, job_id: str) -> ColumnElement[bool]:
    """Returns the condition for the predictions that `_audited` gives."""
    audit = _audited(connection, job_id, *_AS_DRAWN)
    return _DRAWN & (tuple_(*_AS_DRAWN) <= (audit[-1].drawn_at, audit[-1].lot)) if audit else false()


def _strata(
    connection: Connection,
    job: StoredJob,
    calibration_id: str | None,
    is_in_period: ColumnElement[bool],
    is_labelled: ColumnElement[bool],
) -> list[Stratum]:
    own = predictions.c
    rows = (
        select(
            *own["abstain", "calibrated", "confidence"],
            case((is_labelled, own.correct)).label("correct"),
            (own.answer if job.config.choices else literal("")).label("answer"),
            is_in_period.label("is_in_period"),
            case(*((own.confidence < limit, limit) for limit in CONFIDENCE_LIMITS), else_=1).label("band"),
            is_labelled.label("has_feedback"),
        )
        .where(own.job_id == job.id, own.calibration_id == calibration_id, _KEPT)
        .subquery()
        .c
    )
    alike = rows["abstain", "answer", "calibrated", "is_in_period"]
    counts = (func.count(case((each, 1))) for each in (rows.has_feedback, rows.correct, ~rows.correct))
    query = select(*alike, func.avg(rows.confidence), func.count(), *counts).group_by(*alike, rows.band)
    return list(map(Stratum._make, connection.execute(query)))


def _some(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Returns the condition for one batch of these predictions, among those that nobody else is changing."""
    batch = select(predictions.c.id).where(condition).limit(_AT_ONCE).with_for_update(skip_locked=True)
    return predictions.c.id.in_(batch.correlate(None))


def _current(job: StoredJob) -> tuple[ColumnElement[bool], ...]:
    return (
        predictions.c.job_id == job.id,
        predictions.c.calibration_id == job.calibration_id,
        predictions.c.is_own,
        _KEPT,
    )
