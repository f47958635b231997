"""Set a cascade beside each of its two models alone, on recorded replies with their prices.

    python -m benchmarks.cascade [FOLDER] [--tune] [--max-error RATE] [--models FIRST FALLBACK] [--votes]

FOLDER holds mmlu-cascade/rows.jsonl. `--tune` takes other splits than those that are reported. `--votes`
hides the log-probabilities, which most current hosted models do not give. With no FOLDER, it simulates
cascades on a population whose true rates are known.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import scripted
from benchmarks.replay import load
from benchmarks.running import table
from tests.support import cascades
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.systems import Reply
from textual_bayes.models.chat import Usage
from textual_bayes.models.metering import current_meter

SET, LABELS = "mmlu-cascade", 500
REPORTED_SPLITS, TUNING_SPLITS = range(10), range(100, 140)
SIMULATIONS = 200


@dataclass(frozen=True)
class PricedRecording:
    """This system gives a model's one recorded reply, and counts its recorded price."""

    replies: dict
    model: str
    role: str
    choices: list
    has_logprobs: bool
    prompts = ("zero-shot",)

    async def run(self, inputs):
        # A job probes its fallback with a question of its own, which was not recorded.
        found = (self.replies.get(each.question.input) for each in inputs)
        return [self._reply(*own[self.model]["zero-shot"]) if own else Reply(None) for own in found]

    def _reply(self, recorded):
        current_meter.get().add(self.role, Usage(1, usd=recorded["cost"]))
        answer = recorded["answer"] or None
        if not (answer and self.has_logprobs):
            return Reply(answer)
        # Only the answer's own probability was recorded, so the other choices share the rest.
        own = math.exp(recorded["logprob"])
        rest = dict.fromkeys(self.choices, (1 - own) / (len(self.choices) - 1))
        return Reply(answer, probabilities=rest | {answer: own}, logprob=recorded["logprob"])


def measure(rows, choices, models, seed, max_error, has_logprobs):
    """Returns how a job with one or two models does on the rows that it was not given."""
    rows = Key((SET, seed)).random().sample(rows, len(rows))
    labelled, test = rows[:LABELS], rows[LABELS:]
    replies, roles = (
        {row["input"]: row["replies"] for row in rows},
        dict(zip(("answer", "fallback"), models, strict=False)),
    )
    systems = {
        role: PricedRecording(replies, model, role, choices, has_logprobs) for role, model in roles.items()
    }
    fitted = scripted.fit(
        systems["answer"],
        [{"input": row["input"], "target": row["target"]} for row in labelled],
        embedding=False,  # A question's meaning says nothing of which letter is right.
        fallback=systems.get("fallback"),
        models={role: f"recorded/{model}" for role, model in roles.items()},
        choices=choices,
        sampler={"seed": seed},
        calibration={"max_error": max_error},
    )
    predictions = scripted.predict(fitted, [row["input"] for row in test], seed)
    given = [(each, row) for each, row in zip(predictions, test, strict=True) if not each.abstain]
    wrong = sum(each.answer != row["target"] for each, row in given)
    return {
        "wrong": wrong / len(test),
        "answered": len(given) / len(test),
        "error": wrong / max(1, len(given)),
        "usd": 1000 * np.mean([sum(used.usd for used in each.usage.values()) for each in predictions]),
        "handed": np.mean(["fallback" in each.usage for each in predictions]),
    }


def report(results, max_error):
    """Returns a table of each job's means. The last job but one is what the others are measured against."""
    means = {
        name: {key: np.mean([run[key] for run in runs]) for key in runs[0]} for name, runs in results.items()
    }
    strong = list(means.values())[-2]
    lines = [
        [
            name,
            f"{mean['answered']:.1%} ({mean['answered'] / strong['answered']:.1%})",
            f"${mean['usd']:.3f} ({mean['usd'] / strong['usd']:.1%})",
            f"{mean['handed']:.0%}",
            f"{mean['wrong'] / mean['answered']:.1%}",
            f"{max(run['error'] for run in runs):.1%}",
            f"{sum(run['error'] > max_error for run in runs)} of {len(runs)}",
        ]
        for (name, mean), runs in zip(means.items(), results.values(), strict=True)
    ]
    heads = [
        "Job",
        "Answered",
        "A thousand inputs",
        "To the fallback",
        "Error",
        "Worst split",
        "Over the bound",
    ]
    return table(heads, lines)


def simulations():
    (first, second), lines = cascades.population(), []
    for name, promises in cascades.PROMISES.items():
        alone, both = (
            [cascades.simulate(first, fallback, promises, seed) for seed in range(SIMULATIONS)]
            for fallback in (None, second)
        )
        shares = [(alone, "coverage"), (both, "coverage"), (both, "handed"), (both, "is_broken")]
        lines.append(
            [name, *(f"{np.mean([getattr(each, key) for each in runs]):.1%}" for runs, key in shares)]
        )
    return table(["Promise", "First model alone", "Cascade", "To the fallback", "Promise broken"], lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--models", nargs=2, default=["gpt-4o-mini", "gpt-4o"])
    parser.add_argument("--max-error", type=float, default=0.2)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--votes", action="store_true")
    arguments = parser.parse_args()
    if arguments.folder is None:
        print(simulations())
        return
    (rows, choices), (first, fallback) = load(arguments.folder, SET), arguments.models
    results = {
        " then ".join(models): [
            measure(rows, choices, models, seed, arguments.max_error, not arguments.votes)
            for seed in (TUNING_SPLITS if arguments.tune else REPORTED_SPLITS)
        ]
        for models in ([first], [fallback], [first, fallback])
    }
    print(f"In brackets is the share of what {fallback} alone answers or costs.\n")
    print(report(results, arguments.max_error))


if __name__ == "__main__":
    main()
