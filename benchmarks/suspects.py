"""Flip a tenth of a task's training labels, and count how many of the most suspect rows are flipped ones.

    python -m benchmarks.suspects FOLDER

FOLDER holds ag_news/train.jsonl. Each draw of flips is a job of its own, on the default local model. The
prompt shows no labels, so the model's scores are the same in every draw, and are computed only once.
"""

import hashlib
import shelve
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import tasks
from benchmarks.counting import CountingEngine
from benchmarks.running import data_folder, table
from benchmarks.serving import finish
from tests.support.service import start_service
from textual_bayes.common.seeds import Key
from textual_bayes.schemas.review import by_suspicion
from textual_bayes.serving.connections import Models
from textual_bayes.settings import Settings

RUNS = Path(__file__).parent / "runs" / "suspects"
TASK = tasks.AG_NEWS
JOB = {"prompt": TASK.job["initial_prompt"], "choices": TASK.job["choices"], "demonstrations": 0}
FLIPPED, TOP, DRAWS = 0.1, 20, 10


class RememberingEngine(CountingEngine):
    """This engine keeps its scores on disk, so a run that is started again pays only for what is new."""

    def __init__(self, name, scores):
        super().__init__(name)
        self._scores = scores

    async def score(self, requests):
        keys = [hashlib.sha256(repr(each).encode()).hexdigest() for each in requests]
        with shelve.open(self._scores) as known:
            new = {key: each for key, each in zip(keys, requests, strict=True) if key not in known}
        scored = await super().score(list(new.values())) if new else []
        with shelve.open(self._scores) as known:
            known.update(zip(new, scored, strict=True))
            return [known[key] for key in keys]


class WithEngine(Models):
    def __init__(self, settings, ledger, engine):
        super().__init__(settings, ledger)
        self.engine = lambda: engine


def with_flips(rows, share, seed):
    """Returns the rows with a share of their labels changed to another choice, and those rows' numbers."""
    random, rows = Key(("flips", seed)).random(), list(rows)
    flipped = random.sample(range(len(rows)), round(share * len(rows)))
    for index in flipped:
        others = [choice for choice in JOB["choices"] if choice != rows[index]["target"]]
        rows[index] = rows[index] | {"target": random.choice(others)}
    return rows, {index + 1 for index in flipped}


def measure(client, rows, share, seed):
    examples, flipped = with_flips(rows, share, seed)
    job = finish(client, client.fit(**JOB, examples=examples, sampler={"seed": seed}))
    ranked = by_suspicion(client.rows(job))
    marked = {row.row for row in ranked if row.suspect}
    return len(flipped & {row.row for row in ranked[:TOP]}), len(marked), len(flipped & marked)


def main():
    rows = TASK.rows(data_folder(__doc__), "train")
    RUNS.mkdir(parents=True, exist_ok=True)
    engine = RememberingEngine(TASK.model, str(RUNS / "scores"))
    with (
        tempfile.TemporaryDirectory() as home,
        start_service(Settings(home=home, slice_seconds=120), partial(WithEngine, engine=engine)) as service,
    ):
        results = [measure(service.client, rows, FLIPPED, seed) for seed in range(DRAWS)]
        _, unflipped, _ = measure(service.client, rows, 0, 0)
    engine.close()
    lines = [[str(seed), *map(str, each)] for seed, each in enumerate(results)]
    lines.append(["Mean", *(f"{statistics.mean(each):.1f}" for each in zip(*results, strict=True))])
    print(table(["Draw", f"Flipped among the top {TOP}", "Marked suspect", "Flipped among those"], lines))
    print(f"With no flips, {unflipped} of the {len(rows)} rows are marked suspect.")
    print(f"The model processed {engine.tokens:,} new tokens.")


if __name__ == "__main__":
    main()
