"""Labellings, with their rows and the file that they came from."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select, update

from textual_bayes.errors import Conflict, InvalidInput
from textual_bayes.models.budgets import Budget, Payer
from textual_bayes.schemas.labellings import LabelCounts, Labelling, RowLabel
from textual_bayes.schemas.runs import Page
from textual_bayes.storage.database import Database
from textual_bayes.storage.leases import note_progress
from textual_bayes.storage.records import Unit
from textual_bayes.storage.runs import RunStore, end_job, lock_job
from textual_bayes.storage.tables import AnyRow, inputs, jobs, uploads, work
from textual_bayes.task.definition import Question

UPLOAD, LABEL = "upload", "label"
"""A labelling's phases. The first has no units, so no worker takes it up before its last row has come."""
MOST_WARNINGS = 5

_OWN_ROW = (inputs.c.job_id == bindparam("own_job"), inputs.c.row == bindparam("own_row"))
_SAVE_LABEL = update(inputs).where(*_OWN_ROW, inputs.c.outcome.is_(None))


class InputRow(NamedTuple):
    row: int
    input: str | None
    context: str | None = None
    fault: str | None = None
    strikes: int = 0

    @property
    def question(self) -> Question:
        return Question(self.input or "", self.context)


class Upload(NamedTuple):
    name: str
    options: dict[str, Any]
    data: bytes


class LabellingStore(RunStore[Labelling]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "labelling", _as_labelling)

    def unfinished(self, request_digest: str) -> Sequence[AnyRow]:
        """Returns the id and the job of each labelling of these rows that only waits to go on."""
        query = select(jobs.c.id, jobs.c.owner).where(
            jobs.c.kind == self.kind,
            jobs.c.request_digest == request_digest,
            jobs.c.status.in_(("queued", "running", "budget_exhausted")),
        )
        with self._database.reading() as connection:
            return connection.execute(query.order_by(jobs.c.id.desc())).all()

    def cancel(self, job_id: str) -> None:
        """Stops a labelling. One that waits for a larger budget is given up, so that a new one can start."""
        with self._database.writing() as connection:
            if self._lock(connection, job_id).status == "budget_exhausted":
                end_job(connection, job_id, "cancelled")
        super().cancel(job_id)

    def resume(self, job_id: str, budget: Budget, payer: Payer | None) -> None:
        """Goes on with a labelling. One that has succeeded asks again about the rows that a model failed."""
        with self._database.writing() as connection:
            self._lock(connection, job_id)
            run = self._find(connection, job_id)
            # Its calibration may have been deleted since, and all its rows must be decided by that one.
            if run.status == "succeeded" and (run.calibration_id or not run.served):
                _reopen_errors(connection, job_id)
        super().resume(job_id, budget, payer)

    def add_rows(self, id: str, rows: Sequence[InputRow]) -> None:
        """Stores those of some consecutive rows that are new. The last row of all opens the work."""
        with self._database.writing() as connection:
            self._lock(connection, id)
            received = _received(connection, id)
            total = connection.scalar(select(func.sum(work.c.size)).where(work.c.job_id == id))
            if rows[-1].row > (total or 0):
                raise InvalidInput(
                    f"rows: labelling {id} has {total:,} rows, so it has no row {rows[-1].row:,}"
                )
            if rows[0].row > received + 1:
                raise Conflict(f"labelling {id} needs row {received + 1:,} next, and not row {rows[0].row:,}")
            if new := [{"job_id": id, **each._asdict()} for each in rows if each.row > received]:
                connection.execute(insert(inputs), new)
                stage = LABEL if rows[-1].row == total else UPLOAD
                connection.execute(update(jobs).where(jobs.c.id == id).values(stage=stage))

    def inputs(self, id: str, rows: range, limit: int, only_pending: bool = False) -> list[InputRow]:
        query = select(*inputs.c[InputRow._fields]).where(*_among(id, rows))
        query = query.where(inputs.c.outcome.is_(None)) if only_pending else query
        with self._database.reading() as connection:
            return [InputRow(*row) for row in connection.execute(query.order_by(inputs.c.row).limit(limit))]

    def first_with(self, id: str, outcomes: Collection[str]) -> InputRow | None:
        query = select(*inputs.c[InputRow._fields]).where(
            inputs.c.job_id == id, inputs.c.outcome.in_(outcomes)
        )
        with self._database.reading() as connection:
            row = connection.execute(query.order_by(inputs.c.row).limit(1)).first()
        return InputRow(*row) if row else None

    def save(
        self, unit: Unit, labels: Sequence[RowLabel], strikes: Collection[int], warnings: Sequence[str]
    ) -> None:
        """Stores some rows' labels, a strike against other rows, and any new warnings.

        It takes no lease. A label has been paid for whoever holds the unit now, and a row keeps its first.
        """
        id = unit.job_id
        values = [
            {
                "own_job": id,
                "own_row": each.row,
                "outcome": _outcome(each),
                "label": each.model_dump(mode="json", exclude_defaults=True),
            }
            for each in labels
        ]
        with self._database.writing() as connection:
            lock_job(connection, id)
            note_progress(connection, unit, connection.execute(_SAVE_LABEL, values).rowcount if values else 0)
            if strikes:
                struck = update(inputs).where(inputs.c.job_id == id, inputs.c.row.in_(strikes))
                connection.execute(struck.values(strikes=inputs.c.strikes + 1))
            if warnings:
                own = jobs.c.id == id
                earlier = connection.scalar(select(jobs.c.warnings).where(own)) or []
                distinct = list(dict.fromkeys([*earlier, *warnings]))[:MOST_WARNINGS]
                connection.execute(update(jobs).where(own).values(warnings=distinct))

    def labels(self, id: str, limit: int, cursor: int = 0) -> Page[RowLabel]:
        """Returns the rows after `cursor` that have been labelled so far, in order."""
        query = select(inputs.c.label).where(
            inputs.c.job_id == id, inputs.c.row > cursor, inputs.c.outcome.is_not(None)
        )
        with self._database.reading() as connection:
            found = connection.scalars(query.order_by(inputs.c.row).limit(limit + 1)).all()
        after = str(found[limit - 1]["row"]) if len(found) > limit else None
        return Page[RowLabel](items=list(found[:limit]), next=after)

    def keep_upload(self, id: str, upload: Upload) -> None:
        statement = self._database.upsert(uploads).values(job_id=id, **upload._asdict())
        with self._database.writing() as connection:
            self._lock(connection, id)
            connection.execute(
                statement.on_conflict_do_update(index_elements=["job_id"], set_=upload._asdict())
            )

    def upload(self, id: str) -> Upload | None:
        query = select(*uploads.c[Upload._fields]).where(uploads.c.job_id == id)
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return Upload(*row) if row else None

    def file_names(self, ids: Collection[str]) -> dict[str, str]:
        query = select(uploads.c.job_id, uploads.c.name).where(uploads.c.job_id.in_(ids))
        with self._database.reading() as connection:
            return dict(connection.execute(query).all())

    def _describe(self, connection: Connection, rows: Sequence[AnyRow]) -> list[Labelling]:
        views = super()._describe(connection, rows)
        for view in views:
            view.received = _received(connection, view.id) if view.stage == UPLOAD else view.progress.total
        return views


def count_unit(connection: Connection, id: str, rows: range) -> None:
    """Adds a finished unit's outcomes to its labelling's, so that nothing need ever count all the rows."""
    query = select(inputs.c.outcome, func.count()).where(*_among(id, rows)).group_by(inputs.c.outcome)
    totals: dict[str, int] = connection.scalar(select(jobs.c.result).where(jobs.c.id == id)) or {}
    for outcome, count in connection.execute(query):
        totals[outcome] = totals.get(outcome, 0) + count
    connection.execute(update(jobs).where(jobs.c.id == id).values(result=totals))


def _reopen_errors(connection: Connection, id: str) -> None:
    """Forgets the errors that came from a model. Every unit then ends again, and counts its rows anew."""
    own = inputs.c.job_id == id
    failed = update(inputs).where(own, inputs.c.outcome == "error", inputs.c.fault.is_(None))
    if not connection.execute(failed.values(outcome=None, label=None, strikes=0)).rowcount:
        return
    in_unit = inputs.c.row.between(work.c.part + 1, work.c.part + work.c.size)
    pending = select(func.count()).where(own, in_unit, inputs.c.outcome.is_(None)).correlate(work)
    units = update(work).where(work.c.job_id == id)
    connection.execute(units.values(done=False, position=work.c.size - pending.scalar_subquery()))
    connection.execute(update(jobs).where(jobs.c.id == id).values(result=None))
    end_job(connection, id, "cancelled")


def _among(id: str, rows: range) -> tuple[ColumnElement[bool], ...]:
    return inputs.c.job_id == id, inputs.c.row.between(rows.start, rows.stop - 1)


def _received(connection: Connection, id: str) -> int:
    return connection.scalar(select(func.max(inputs.c.row)).where(inputs.c.job_id == id)) or 0


def _outcome(label: RowLabel) -> str:
    return "error" if label.error else "abstain" if label.abstain else label.answered_by or "answer"


def _counts(totals: Mapping[str, int]) -> LabelCounts:
    first, second, abstained, errors = (
        totals.get(each, 0) for each in ("answer", "fallback", "abstain", "error")
    )
    return LabelCounts(answered=first + second, by_fallback=second, abstained=abstained, errors=errors)


def _as_labelling(row: AnyRow, shared: dict[str, Any]) -> Labelling:
    return Labelling(
        **shared,
        job=row.owner,
        warnings=row.warnings or [],
        digest=row.request_digest,
        received=0,
        calibration=row.calibration_id,
        counts=_counts(row.result) if row.status == "succeeded" else None,
    )
