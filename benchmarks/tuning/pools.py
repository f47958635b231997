"""Scoring a pool of prior draws on a task's training rows. A pool that was interrupted goes on."""

import json
from contextlib import closing

from textual_bayes.ensemble.choices import score_choices
from textual_bayes.errors import require
from textual_bayes.keys import Key
from textual_bayes.sampler.likelihood import Direct
from textual_bayes.sampler.prior import Prior
from textual_bayes.sampler.state import Prompt
from textual_bayes.surrogate.embedded.loading import load_engine
from textual_bayes.task import SYSTEM, Example, Question, Task, answer_prefill

SIZES = {"sentiment": (24, 128), "trec": (40, 200), "triviaqa": (20, 96)}
"""By task: prompts and training rows. Each takes about 20 minutes of one core."""


def load_pool(task, runs):
    path = runs / f"{task.name}.jsonl"
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def training_examples(task, data):
    rows = task.training(data, SIZES[task.name][1])
    return [_example(number, row) for number, row in enumerate(rows, start=1)]


def score_pool(task, data, runs):
    size, done = SIZES[task.name][0], len(load_pool(task, runs))
    if done >= size:
        return
    examples = training_examples(task, data)
    runs.mkdir(parents=True, exist_ok=True)
    with closing(load_engine(task.model)) as engine:
        draws = Prior(engine, task.job["constraints"]).sample([Key((0, index)) for index in range(2 * size)])
        for prompt in [each for each in draws if isinstance(each, Prompt)][done:size]:
            scores = score_prompts(engine, task, {SYSTEM: prompt.text}, examples)
            with (runs / f"{task.name}.jsonl").open("a", encoding="utf-8") as file:
                print(json.dumps({"prompt": prompt.text, **scores}), file=file)


def _example(number, row):
    targets = row["target"] if isinstance(row["target"], list) else [row["target"]]
    return Example(number, Question(row["input"], row.get("context")), tuple(dict.fromkeys(targets)))


def score_prompts(engine, task, prompts, examples):
    """Each row's log-likelihood, and for a task with choices the log-probability of each."""
    if not (choices := tuple(task.job.get("choices", ()))):
        return {"targets": Direct(Task(), engine)(Key((0,)), prompts, examples)}
    asking = Task("choice", choices)
    openings = [(asking.chat(prompts, example.question), answer_prefill()) for example in examples]
    scored = require(score_choices(engine, choices, openings))
    return {
        "targets": [each[example.targets[0]] for each, example in zip(scored, examples, strict=True)],
        "choices": [list(each.values()) for each in scored],
    }
