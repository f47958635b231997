"""Reading what chains have done: in full for the API and the workers, and thinned for the dashboard."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, Select, func, select, tuple_, update

from textual_bayes.ensemble.prompts import Voters, WeightedPrompts
from textual_bayes.errors import NotFound
from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.diagnostics import History
from textual_bayes.sampler.state import Outcome, Record
from textual_bayes.schemas.config import SamplerOptions
from textual_bayes.schemas.jobs import Sample, Step
from textual_bayes.schemas.runs import Page
from textual_bayes.storage.database import Database
from textual_bayes.storage.runs import load_examples
from textual_bayes.storage.tables import AnyRow, jobs, steps, work
from textual_bayes.task.definition import Parameter

CURSOR_PATTERN = r"^[0-9]{1,9}\.[0-9]{1,9}$"
Query = Select[*tuple[Any, ...]]
_RECORD = TypeAdapter(Record)
_PLACE = tuple_(steps.c.chain, steps.c.step)
_SAMPLE = steps.c["chain", "step", "prompts", "log_likelihood", "length", "demonstrations"]
_RECORDED = select(*_SAMPLE, steps.c.record).where(steps.c.record.is_not(None))
_CHUNK_ROWS = 2000

TRACED_CHAINS = 10
TRACE_POINTS = 300
COUNTED_SAMPLES = 2000


class Point(NamedTuple):
    step: int
    log_likelihood: float
    length: int


@dataclass(frozen=True)
class Share:
    prompts: dict[str, str]
    share: float
    log_likelihood: float


@dataclass(frozen=True)
class Shares:
    items: list[Share]
    """The distinct prompts, commonest first."""
    counted: int
    is_thinned: bool


@dataclass(frozen=True)
class StepChange:
    step: Step
    before: dict[str, str]
    """The prompts that the step started from."""


class StepStore:
    """This store reads steps, and samples, which are the steps that are kept. Pages go chain by chain."""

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

    def posterior(self, job_id: str, options: SamplerOptions) -> WeightedPrompts:
        def load(places: Sequence[tuple[int, int]]) -> Voters:
            query = select(*_SAMPLE).where(
                steps.c.job_id == job_id,
                steps.c.chain.in_({chain for chain, _ in places}),
                steps.c.step.in_({step for _, step in places}),
            )
            with self._database.reading() as connection:
                rows = connection.execute(query).all()
                parameters = _parameters(connection, job_id, rows)
            found = {(row.chain, row.step): each for row, each in zip(rows, parameters, strict=True)}
            if not found:
                raise NotFound(f"job {job_id} has been deleted")
            return [found[place] for place in places]

        return options.weighted_prompts(load)

    def best(self, job_id: str) -> Parameter:
        """Returns the state that fitted best, warm-up included."""
        query = select(*_SAMPLE).where(steps.c.job_id == job_id)
        with self._database.reading() as connection:
            best = connection.execute(query.order_by(steps.c.log_likelihood.desc(), *_PLACE.clauses).limit(1))
            if found := _parameters(connection, job_id, best.all()):
                return found[0]
        raise NotFound(f"job {job_id} has been deleted")

    def replay(self, job_id: str, history: History) -> None:
        for row in self._all(_RECORDED, job_id):
            record = _RECORD.validate_python(row.record)
            history.add(
                row.chain, row.step, row.prompts, row.log_likelihood, row.length, record, row.demonstrations
            )

    def traces(self, job_id: str, options: SamplerOptions) -> dict[int, list[Point]]:
        """Returns evenly spaced steps of the first few chains, as far as they have come."""
        # Counted from a sample, as an imported job has no other steps.
        taken = range(options.warmup % options.thin, self._furthest(job_id, options) + 1, options.thin)
        query = select(steps.c.chain, *steps.c[Point._fields]).where(
            steps.c.job_id == job_id,
            steps.c.chain.in_(range(min(options.chains, TRACED_CHAINS))),
            steps.c.step.in_(_evenly(taken, TRACE_POINTS)),
        )
        traces = defaultdict(list)
        with self._database.reading() as connection:
            for chain, *point in connection.execute(query.order_by(steps.c.chain, steps.c.step)):
                traces[chain].append(Point(*point))
        return dict(traces)

    def shares(self, job_id: str, options: SamplerOptions) -> Shares:
        kept = options.schedule.samples
        kept = range(kept.start, self._furthest(job_id, options) + 1, kept.step)
        counted = _evenly(kept, math.ceil(COUNTED_SAMPLES / options.chains))
        query = select(steps.c.prompts, steps.c.log_likelihood).where(
            steps.c.job_id == job_id, steps.c.chain.in_(range(options.chains)), steps.c.step.in_(counted)
        )
        with self._database.reading() as connection:
            rows = [(tuple(sorted(prompts.items())), fit) for prompts, fit in connection.execute(query)]
        counts, fits = Counter(prompts for prompts, _ in rows), dict(rows)
        items = [Share(dict(each), count / len(rows), fits[each]) for each, count in counts.most_common()]
        return Shares(items, len(rows), len(counted) < len(kept))

    def moves(
        self,
        job_id: str,
        options: SamplerOptions,
        limit: int,
        cursor: str | None = None,
        chain: int | None = None,
        outcome: Outcome | None = None,
    ) -> Page[StepChange]:
        """Returns a page of steps, latest first. The cursor is `STEP.CHAIN`."""
        of_job = steps.c.job_id == job_id
        wanted = select(steps.c.step, steps.c.chain).where(of_job, steps.c.step > 0)
        wanted = wanted if chain is None else wanted.where(steps.c.chain == chain)
        wanted = wanted if outcome is None else wanted.where(steps.c.record["outcome"].as_string() == outcome)
        if cursor:
            wanted = wanted.where(tuple_(steps.c.step, steps.c.chain) < tuple(map(int, cursor.split("."))))
        with self._database.reading() as connection:
            latest = wanted.order_by(steps.c.step.desc(), steps.c.chain.desc()).limit(limit + 1)
            places = [tuple(row) for row in connection.execute(latest)]
            around = select(steps).where(
                of_job,
                steps.c.chain.in_({chain for _, chain in places}),
                steps.c.step.in_({step - back for step, _ in places for back in (0, 1)}),
            )
            found = {(row.step, row.chain): row for row in connection.execute(around)}
        moves = [
            StepChange(
                Step(**row._asdict(), warmup=step <= options.warmup),
                found.get((step - 1, chain), row).prompts,
            )
            for step, chain in places[:limit]
            if (row := found.get((step, chain))) and row.record
        ]
        return Page(items=moves, next="{}.{}".format(*places[limit - 1]) if len(places) > limit else None)

    def _furthest(self, job_id: str, options: SamplerOptions) -> int:
        query = select(func.max(work.c.position)).where(work.c.job_id == job_id, work.c.stage == "sample")
        with self._database.reading() as connection:
            furthest = connection.scalar(query)
        return options.schedule.length if furthest is None else int(furthest)  # An import has no work.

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


def lengthen_chains(connection: Connection, job_id: str, options: SamplerOptions) -> None:
    """Gives a job's finished chains the longer schedule of `options`, and has them summarised again."""
    config = connection.execute(select(jobs.c.config).where(jobs.c.id == job_id)).scalar_one()
    longer = config | {"sampler": options.model_dump(mode="json")}
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(config=longer))
    reopen = update(work).where(work.c.job_id == job_id).values(done=False, free_at=0, woken_at=0)
    connection.execute(reopen.where(work.c.stage == "sample").values(size=options.schedule.length))
    connection.execute(reopen.where(work.c.stage == "summarise"))


def _parameters(connection: Connection, job_id: str, rows: Sequence[AnyRow]) -> Voters:
    examples = load_examples(connection, job_id, "shown") if any(row.demonstrations for row in rows) else []
    shown = {example.row: example for example in examples}
    return [Parameter(row.prompts, tuple(shown[each] for each in row.demonstrations)) for row in rows]


def _kept(schedule: Schedule) -> Query:
    past_warmup = steps.c.step - schedule.warmup
    return select(*_SAMPLE).where(past_warmup > 0, past_warmup % schedule.thin == 0)


def _evenly(values: range, most: int) -> list[int]:
    """Returns at most `most` evenly spaced values, counting back from the last."""
    return list(values[:: -max(1, math.ceil(len(values) / most))])
