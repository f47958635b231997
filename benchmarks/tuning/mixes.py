"""Fitting a task under one mix of moves, and scoring its ensemble on training rows that it did not see."""

import json

from benchmarks.confidence.runs import SAMPLES
from benchmarks.serving import finish, service
from benchmarks.tasks import TRAINING_ROWS
from benchmarks.tuning.pools import score_prompts, training_examples

MIXES = {
    "without redraw": {"warmup_moves": {"regrow": 3, "rewrite": 1}, "moves": {"regrow": 4, "guided": 1}},
    "with redraw": {
        "warmup_moves": {"regrow": 2, "redraw": 1, "rewrite": 1},
        "moves": {"regrow": 2, "redraw": 2, "guided": 1},
    },
}


def saved_at(task, mix, runs):
    return runs / f"{task.name}-{mix.replace(' ', '-')}.json"


def fit_mixes(task, data, runs):
    for mix in MIXES:
        if not saved_at(task, mix, runs).exists():
            _fit(task, mix, data, runs)


def _fit(task, mix, data, runs):
    with service(runs / task.name, surrogate_model=task.model) as (client, backend):
        body = task.job | {"sampler": MIXES[mix], "calibration": {"fraction": 0}}
        job = finish(client, client.fit(**body, examples=task.training(data), idempotency_key=mix))
        sampler, engine = backend.storage.jobs.get(job.id).config.sampler, backend.models.surrogate()
        unseen = training_examples(task, data)[TRAINING_ROWS:]
        ensemble = [
            {"prompts": prompts, **score_prompts(engine, task, prompts, unseen)}
            for prompts in backend.storage.steps.ensemble(job.id, sampler, SAMPLES)
        ]
    saved = {"job": job.model_dump(mode="json"), "ensemble": ensemble}
    saved_at(task, mix, runs).write_text(json.dumps(saved), encoding="utf-8")
