"""Reading what chains have done. A sample is a step that the schedule keeps."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Select, select, tuple_

from textual_bayes.errors import NotFound
from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.history import History
from textual_bayes.sampler.state import Record
from textual_bayes.schemas.options import SamplerOptions
from textual_bayes.schemas.replies import Page, Sample, Step
from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import AnyRow, steps

CURSOR_PATTERN = r"^[0-9]{1,9}\.[0-9]{1,9}$"

Query = Select[*tuple[Any, ...]]

_RECORD = TypeAdapter(Record)
_PLACE = tuple_(steps.c.chain, steps.c.step)
_SAMPLE = (steps.c.chain, steps.c.step, steps.c.prompts, steps.c.log_likelihood, steps.c.length)
_RECORDED = select(*_SAMPLE, steps.c.record).where(steps.c.record.is_not(None))
_CHUNK_ROWS = 2000


class StepStore:
    """Pages run through chain 0, then chain 1, and so on."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def samples(self, job_id: str, schedule: Schedule, limit: int, cursor: str | None = None) -> Page[Sample]:
        rows, after = self._page(_kept(schedule), job_id, limit, cursor)
        return Page(items=[Sample(**row._asdict()) for row in rows], next=after)

    def all_samples(self, job_id: str, schedule: Schedule) -> Iterator[Sample]:
        return (Sample(**row._asdict()) for row in self._all(_kept(schedule), job_id))

    def steps(self, job_id: str, schedule: Schedule, limit: int, cursor: str | None = None) -> Page[Step]:
        rows, after = self._page(_RECORDED, job_id, limit, cursor)
        return Page(
            items=[Step(**row._asdict(), warmup=row.step <= schedule.warmup) for row in rows], next=after
        )

    def ensemble(self, job_id: str, options: SamplerOptions, size: int) -> list[dict[str, str]]:
        """The samples that give `size` answers. Duplicates stay, as they are the posterior's weights."""
        places = options.voters(size)
        query = select(*_SAMPLE).where(
            steps.c.job_id == job_id,
            steps.c.chain.in_({chain for chain, _ in places}),
            steps.c.step.in_({step for _, step in places}),
        )
        with self._database.reading() as connection:
            found = {(row.chain, row.step): row.prompts for row in connection.execute(query)}
        if not found:
            raise NotFound(f"job {job_id} has been deleted")
        return [found[place] for place in places]

    def best_prompts(self, job_id: str) -> dict[str, str]:
        """Those of the step that fitted best, warm-up included."""
        query = select(steps.c.prompts).where(steps.c.job_id == job_id)
        with self._database.reading() as connection:
            best = connection.scalar(query.order_by(steps.c.log_likelihood.desc(), *_PLACE.clauses).limit(1))
        if best is None:
            raise NotFound(f"job {job_id} has been deleted")
        return dict(best)

    def replay(self, job_id: str, history: History) -> None:
        for row in self._all(_RECORDED, job_id):
            record = _RECORD.validate_python(row.record)
            history.add(row.chain, row.step, row.prompts, row.log_likelihood, row.length, record)

    def _all(self, query: Query, job_id: str) -> Iterator[AnyRow]:
        cursor: str | None = "0.0"
        while cursor:
            rows, cursor = self._page(query, job_id, _CHUNK_ROWS, cursor)
            yield from rows

    def _page(
        self, query: Query, job_id: str, limit: int, cursor: str | None
    ) -> tuple[Sequence[AnyRow], str | None]:
        query = query.where(steps.c.job_id == job_id).order_by(steps.c.chain, steps.c.step).limit(limit + 1)
        if cursor:
            query = query.where(tuple(map(int, cursor.split("."))) < _PLACE)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return rows[:limit], f"{rows[limit - 1].chain}.{rows[limit - 1].step}" if len(rows) > limit else None


def _kept(schedule: Schedule) -> Query:
    past_warmup = steps.c.step - schedule.warmup
    return select(*_SAMPLE).where(past_warmup > 0, past_warmup % schedule.thin == 0)
