"""Measure whether default chains converge on a real model, to the right posterior, and at what cost.

    python -m benchmarks.convergence FOLDER [PART ...]

FOLDER holds TASK/train.jsonl and TASK/test.jsonl for each task. A part is a run, such as `trec-0`, or
`importance`, `released` or `report`. By default it does them all. An interrupted part goes on.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks import tasks
from benchmarks.convergence.report import report
from benchmarks.convergence.runs import Run

SEEDS = (0, 1)
CHECKED = "sentiment-0"
"""The run that is checked against importance sampling and the first release."""


def default_runs(data):
    for seed in SEEDS:
        for task in (tasks.SENTIMENT, tasks.TREC, tasks.TRIVIAQA):
            job = {name: value for name, value in task.job.items() if name != "models"}
            yield Run(f"{task.name}-{seed}", replace(task, job=job), data, {"sampler": {"seed": seed}})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*")
    arguments = parser.parse_args()
    runs = {run.name: run for run in default_runs(arguments.folder)}
    for part in arguments.parts or [*runs, "importance", "released", "report"]:
        if part == "importance":
            runs[CHECKED].draw_from_prior()
        elif part == "released":
            runs[CHECKED].as_released().sample()
        elif part == "report":
            print(report([run for run in runs.values() if run.result], runs[CHECKED]))
        else:
            runs[part].sample()
            runs[part].test_proposals()


if __name__ == "__main__":
    main()
