"""What a refit gains from reviewed abstentions, beside as many random labels, on `trec` and the local model.

A job is fitted on 100 labels and answers 300 other rows. Each arm then labels 150 of those on its own copy
of that service, refits, and answers 200 test rows that nothing else has used. True labels stand in for the
reviewer. Run it again to resume it.
"""

import json
import random
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import tasks
from benchmarks.counting import CountingEngine
from benchmarks.peers.contests import MODEL
from benchmarks.running import append_line, data_folder, interval, read_lines, table
from benchmarks.serving import finish, service
from textual_bayes.evaluation.comparison import paired_gain
from textual_bayes.evaluation.metrics import Bootstrap, mean_risk, share

RUNS = Path(__file__).parent / "runs" / "refit"
LABELS, REVIEWED, TESTED, BATCH = 100, 150, 200, 20
JOB = {
    "name": "trec",
    "prompt": tasks.TREC.job["initial_prompt"],
    "choices": tasks.TREC.job["choices"],
    # One prompt and one call an answer keep the whole run under 60,000 tokens.
    "demonstrations": 8,
    "voting": {"samples": 1},
    "calibration": {"max_error": 0.2},
}
FIRST = "first"


def abstentions(client, job):
    """Returns the abstentions, least confident first."""
    return sorted(client.predictions(job, abstain=True), key=lambda each: each.confidence)[:REVIEWED]


def at_random(client, job):
    return random.Random(0).sample(sorted(client.predictions(job), key=lambda each: each.input), REVIEWED)


def audit(client, job):
    return client.audit(job, REVIEWED)


ARMS = {"abstentions": abstentions, "random": at_random, "audit": audit}


@contextmanager
def opened(arm, engine):
    before = engine.tokens
    try:
        with service(RUNS / arm / "home", lease_seconds=600) as (client, backend):
            backend.models.engine = lambda: engine
            yield client
    finally:
        append_line(RUNS / "tokens.jsonl", engine.tokens - before)


def answer(client, job, rows, path, store=False):
    for start in range(len(read_lines(path)), len(rows), BATCH):
        batch = rows[start : start + BATCH]
        predictions = list(client.predict_batch(job, [row["input"] for row in batch], seed=0, store=store))
        for each, row in zip(predictions, batch, strict=True):
            append_line(path, [each.answer == row["target"], each.confidence, not each.abstain])


def run_first(engine, labelled, traffic, test):
    with opened(FIRST, engine) as client:
        job = finish(client, next(client.jobs(), None) or client.fit(examples=labelled, **JOB))
        answer(client, job, traffic, RUNS / FIRST / "traffic.jsonl", store=True)
        answer(client, job, test, RUNS / FIRST / "test.jsonl")


def run_arm(engine, arm, traffic, test):
    if not (RUNS / arm).exists():
        shutil.copytree(RUNS / FIRST / "home", RUNS / arm / "home")
    labels = {row["input"]: row["target"] for row in traffic}
    with opened(arm, engine) as client:
        job = next(client.jobs())
        if job.refit is None:
            for prediction in ARMS[arm](client, job):
                client.feedback(prediction.id, labels[prediction.input])
            job = client.refit(job, feedback=True)
        job = finish(client, job)
        (RUNS / arm / "refit.json").write_text(job.refit.model_dump_json(), encoding="utf-8")
        answer(client, job, test, RUNS / arm / "test.jsonl")


def report():
    marks = {arm: np.array(read_lines(RUNS / arm / "test.jsonl"), float).T for arm in (FIRST, *ARMS)}
    everything, bootstrap, rows = np.ones(TESTED), Bootstrap(TESTED, seed=0), []
    for arm, (right, confidence, answered) in marks.items():
        figures = (
            share(right, everything),
            None if arm == FIRST else paired_gain(right, marks[FIRST][0]),
            bootstrap(lambda weights, score=confidence, own=right: mean_risk(score, own, weights)),
            share(answered, everything),
            share(1 - right, answered),
        )
        rows.append([arm, *map(interval, figures)])
    print(table(["Job", "Accuracy", "Gain", "Mean risk", "Answered", "Error among those"], rows))
    print("Abstentions less random:", interval(paired_gain(marks["abstentions"][0], marks["random"][0])))
    abstained = sum(not answered for *_, answered in read_lines(RUNS / FIRST / "traffic.jsonl"))
    print(f"The first job abstained on {abstained} rows of its traffic.")
    for arm in ARMS:
        refit = json.loads((RUNS / arm / "refit.json").read_text(encoding="utf-8"))
        print(arm, {name: value for name, value in refit.items() if name != "comparison"})
    print(f"The model computed {sum(read_lines(RUNS / 'tokens.jsonl')):,} tokens.")


def main():
    folder = data_folder(__doc__)
    train, test = tasks.TREC.rows(folder, "train"), tasks.TREC.rows(folder, "test")
    # The training file has only 200 rows, so the test rows that are not tested on join the traffic.
    labelled, traffic, test = train[:LABELS], train[LABELS:] + test[TESTED:], test[:TESTED]
    engine = CountingEngine(MODEL)
    try:
        run_first(engine, labelled, traffic, test)
        for arm in ARMS:
            run_arm(engine, arm, traffic, test)
    finally:
        engine.close()
    report()


if __name__ == "__main__":
    main()
