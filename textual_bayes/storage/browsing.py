"""Reading a part of a job's steps, in a time that hardly grows with the job."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import func, select, tuple_

from textual_bayes.sampler.state import Outcome
from textual_bayes.schemas.options import SamplerOptions
from textual_bayes.schemas.replies import Page, Step
from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import steps, work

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
    """Commonest first."""
    counted: int
    is_thinned: bool


@dataclass(frozen=True)
class Move:
    step: Step
    before: dict[str, str]
    """The prompts that the step started from."""


class StepBrowser:
    def __init__(self, database: Database) -> None:
        self._database = database

    def traces(self, job_id: str, options: SamplerOptions) -> dict[int, list[Point]]:
        """By chain, for the first few: evenly spaced steps, as far as they have come."""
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
    ) -> Page[Move]:
        """Latest first. The cursor is `STEP.CHAIN`."""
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
            Move(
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


def _evenly(values: range, most: int) -> list[int]:
    """With the last."""
    return list(values[:: -max(1, math.ceil(len(values) / most))])
