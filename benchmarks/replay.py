"""Set the learned decider beside the method of version 0.1, on recorded replies of large models.

    python -m benchmarks.replay FOLDER [--tune] [SET ...]

FOLDER holds SET/rows.jsonl and SET/meta.json. Each recorded prompt is a draw from the prior. `--tune` takes
other splits than those that are reported, and fewer.
"""

import argparse
import json
import math
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.stats import t as student

from benchmarks import scripted
from benchmarks.running import append_line, read_lines, table
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.systems import Reply
from textual_bayes.evaluation import metrics
from textual_bayes.task.definition import SYSTEM

RUNS = Path(__file__).parent / "runs" / "replay"
SETS = {
    "trec-relevance": ("gpt-4o", "llama-3.2"),
    "trec-grades": ("gpt-4o", "mistral"),
    "mmlu-prompts": ("llama-13b",),
    "dates": ("gpt-3.5-turbo", "gpt-3.5-turbo-t0.8", "llama-2-13b", "gpt-4"),
    "gsm8k": ("gpt-4", "gpt-4-greedy"),
}
LABELS, TEST_ROWS = 200, 700
REPORTED_SPLITS, TUNING_SPLITS = range(10), range(100, 105)
METHODS = {"released": scripted.RELEASED, "learned": {}}


@dataclass(frozen=True)
class Recording:
    """This system answers with one of the samples that were recorded for a prompt, drawn at random."""

    replies: dict
    prompts: tuple

    async def run(self, inputs):
        return list(map(self._reply, inputs))

    def _reply(self, given):
        samples = self.replies[given.question.input].get(given.prompts[SYSTEM]) or [{"answer": ""}]
        sample = samples[given.key.seed % len(samples)]
        answer, probabilities = sample["answer"] or None, sample.get("probabilities")
        return Reply(
            answer, probabilities=probabilities, logprob=probabilities and math.log(probabilities[answer])
        )


def load(folder, name):
    """Returns a set's rows and choices. A row whose text was not recorded gets its number."""
    rows = read_lines(folder / name / "rows.jsonl")
    choices = json.loads((folder / name / "meta.json").read_text(encoding="utf-8"))["choices"]
    return [row | {"input": row["input"] or f"Question {number}"} for number, row in enumerate(rows)], choices


def split(name, rows, seed):
    """Returns the labelled rows and the test rows. In the TREC sets, no query is on both sides."""
    random = Key((name, seed)).random()
    rows = random.sample(rows, len(rows))
    if not name.startswith("trec"):
        return rows[:LABELS], rows[LABELS:][:TEST_ROWS]
    groups = sorted({row["group"] for row in rows})
    labelled = set(random.sample(groups, len(groups) // 2))
    return (
        [row for row in rows if row["group"] in labelled][:LABELS],
        [row for row in rows if row["group"] not in labelled][:TEST_ROWS],
    )


def measure(name, rows, choices, model, method, seed):
    replies = {row["input"]: row["replies"][model] for row in rows}
    system = Recording(replies, tuple(sorted({prompt for own in replies.values() for prompt in own})))
    labelled, test = split(name, rows, seed)
    examples = [{"input": row["input"], "target": row["target"]} for row in labelled]
    fitted = scripted.fit(system, examples, choices=choices, sampler={"seed": seed}, **METHODS[method])
    predictions, answer_type = (
        scripted.predict(fitted, [row["input"] for row in test], seed),
        fitted.predictor().pollster.task.answer_type,
    )
    correct = np.array(
        [
            answer_type.is_correct(each.answer, [row["target"]])
            for each, row in zip(predictions, test, strict=True)
        ],
        dtype=float,
    )
    # Version 0.1's curve can be flat, so its answers are ranked by agreement, which flatters it.
    score = np.array([each.agreement if method == "released" else each.confidence for each in predictions])
    confidence, weights = np.array([each.confidence for each in predictions]), np.ones(len(test))
    return {
        "accuracy": correct.mean(),
        "mean risk": float(metrics.mean_risk(score, correct, weights)),
        "ECE": float(metrics.ece(confidence, correct, weights)),
        "calls": float(np.mean([each.samples.used for each in predictions])),
    }


def report(results):
    lines = []
    for (name, model), own in groupby(results, lambda each: (each["set"], each["model"])):
        own = list(own)
        by_method = {method: [each for each in own if each["method"] == method] for method in METHODS}
        cells = [
            " / ".join(
                f"{np.mean([each[figure] for each in runs]):.{digits}f}" for runs in by_method.values()
            )
            for figure, digits in (("accuracy", 3), ("mean risk", 3), ("calls", 1), ("ECE", 3))
        ]
        before, after = (np.array([each["mean risk"] for each in runs]) for runs in by_method.values())
        change = (after - before) / before.mean()
        margin = student.ppf(0.975, len(change) - 1) * change.std(ddof=1) / math.sqrt(len(change))
        lines.append([f"`{name}`", model, *cells, f"{change.mean():+.0%} ± {margin:.0%}"])
    return table(["Set", "Model", "Accuracy", "Mean risk", "Calls", "ECE", "Change in mean risk"], lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--tune", action="store_true")
    arguments, results = parser.parse_intermixed_args(), []
    for name in arguments.sets:
        rows, choices = load(arguments.folder, name)
        for model in SETS[name]:
            for method in METHODS:
                path = RUNS / ("tuning" if arguments.tune else "reported") / f"{method}-{name}-{model}.jsonl"
                for seed in (TUNING_SPLITS if arguments.tune else REPORTED_SPLITS)[len(read_lines(path)) :]:
                    append_line(path, measure(name, rows, choices, model, method, seed))
                results += [
                    each | {"set": name, "model": model, "method": method} for each in read_lines(path)
                ]
    print("Each cell is version 0.1 / the learned decider.\n")
    print(report(results))


if __name__ == "__main__":
    main()
