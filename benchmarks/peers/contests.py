"""A contest is a task with the rows that every method gets, and the cuts that let it run on a CPU."""

from dataclasses import dataclass, field

from benchmarks import tasks

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FEW_LABELS = 20
ROWS_AT_ONCE = 10
"""Every method is asked this many rows together, and they share the tokens that this takes."""


@dataclass(frozen=True, kw_only=True)
class Contest:
    task: tasks.Task
    error: float = 0.1
    """The rate at which the page gives the share answered."""
    compared: int = 100
    """Every method answers this many test rows, counted from the first."""
    whole: tuple = ("ours", "released", "gepa", "uqlm", "prompt", "embeddings")
    """These methods answer the other test rows too."""
    scaling_labels: int | None = None
    """A calibrator of one prompt gets no more labels than this."""
    gepa_tokens: int = 20_000
    gepa_validation: int = 50
    ours: dict = field(default_factory=dict)
    """These fields of our job replace its defaults."""
    released: dict = field(default_factory=dict)
    """These do so for version 0.1."""
    released_labels: int | None = None
    """Version 0.1 gets no more labels than this."""
    released_few: dict | None = None
    """These do so with few labels. Without them, the task is not run with few labels."""
    has_choices: bool = True
    has_many_choices: bool = False
    """Such a task takes its choices from its labels, and scoring them all is dear."""


def _schedule(chains, starts, warmup, steps):
    return {"sampler": {"chains": chains, "starts": starts, "warmup": warmup, "steps": steps}}


CONTESTS = {
    contest.task.name: contest
    for contest in (
        Contest(task=tasks.TREC, released_few=_schedule(4, 2, 2, 4)),
        Contest(task=tasks.SENTIMENT, error=0.05, released_few=_schedule(4, 2, 2, 4)),
        Contest(
            task=tasks.AG_NEWS,
            whole=("ours", "uqlm", "prompt", "embeddings"),
            gepa_validation=30,
            released=_schedule(2, 2, 2, 4) | {"calibration": {"fraction": 0.85}},
            released_few=_schedule(2, 2, 2, 4),
        ),
        Contest(
            task=tasks.XQUAD,
            error=0.3,
            whole=("ours", "prompt"),
            scaling_labels=100,
            gepa_validation=20,
            # Each step reads 16 passages, so the default chains would take from one to four hours.
            ours={"sampler": {"warmup": 1, "steps": 4}},
            # At the default temperature of 1, so small a model seldom repeats an answer.
            released=_schedule(2, 2, 1, 2)
            | {"calibration": {"fraction": 0.9}, "models": {"answer": {"name": "local", "temperature": 0.3}}},
            has_choices=False,
        ),
        Contest(
            task=tasks.BANKING77,
            whole=("ours", "embeddings"),
            scaling_labels=20,
            gepa_validation=40,
            released_labels=40,
            released=_schedule(2, 1, 0, 1),
            has_many_choices=True,
        ),
    )
}
