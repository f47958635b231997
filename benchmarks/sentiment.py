"""Fit a posterior on labelled reviews with the embedded model, and score it beside the starting prompt.

    python -m benchmarks.sentiment FOLDER

FOLDER holds train.jsonl and test.jsonl, with `input` and a `target` of positive or negative. Everything
goes through the API. Run it again after an interruption and it goes on where it stopped.
"""

import argparse
import json
import math
from pathlib import Path

from textual_bayes import Client
from textual_bayes.api.app import create_app
from textual_bayes.ensemble.systems import LocalSystem, Run
from textual_bayes.keys import Key
from textual_bayes.service import open_backend, working
from textual_bayes.settings import Settings
from textual_bayes.task import SYSTEM, Question, Task
from textual_bayes.web.server import listen, serving

CONSTRAINTS = "Tell the assistant to judge whether a review is positive or negative. Short and generic."
INITIAL_PROMPT = "Classify the sentiment of the review."
CHOICES = ("positive", "negative")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=64, help="training rows, from the top of the file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    home = Path(__file__).parent / "runs" / f"sentiment-{options.rows}-{options.seed}"
    train, test = read_rows(options.folder / "train.jsonl"), read_rows(options.folder / "test.jsonl")

    with (
        open_backend(Settings(home=home)) as backend,
        working(backend),
        serving(create_app(backend), listen("127.0.0.1", 0)) as url,
        Client(url) as client,
    ):
        job = client.fit(
            CONSTRAINTS,
            train[: options.rows],
            initial_prompt=INITIAL_PROMPT,
            choices=CHOICES,
            sampler={"seed": options.seed},
            idempotency_key="benchmark",
        )
        job = client.wait(job.id)
        if job.status != "succeeded":
            raise SystemExit(f"The job's status is {job.status}: {job.error}")
        print(job.diagnostics.summary, *(check.message for check in job.diagnostics.checks), sep="\n")

        system = LocalSystem(Task("choice", CHOICES), backend.models.surrogate())
        methods = {
            "ensemble": lambda text: client.predict(job.id, text).answer,
            "initial": lambda text: (
                system.run([Run(Key(), {SYSTEM: INITIAL_PROMPT}, Question(text))])[0].answer
            ),
        }
        for name, method in methods.items():
            answers = answer_all(method, test, home / f"{name}.jsonl")
            report(name, [answer == row["target"] for answer, row in zip(answers, test, strict=True)])


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def answer_all(method, rows, path):
    with path.open("a", encoding="utf-8") as saved:
        for row in rows[len(read_rows(path)) :]:
            print(json.dumps(method(row["input"])), file=saved, flush=True)
    return read_rows(path)


def report(name, correct):
    accuracy = sum(correct) / len(correct)
    margin = 1.96 * math.sqrt(accuracy * (1 - accuracy) / len(correct))
    print(f"{name}: {sum(correct)} of {len(correct)} right, {accuracy:.1%} ± {margin:.1%}")


if __name__ == "__main__":
    main()
