"""New work, and the rows that it becomes."""

import math
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from textual_bayes.schemas.replies import Estimate
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.schemas.studies import EvaluationOptions
from textual_bayes.storage.records import ID_PREFIXES, Kind, Payer, Plan, Stage
from textual_bayes.storage.tables import now
from textual_bayes.task import Example

ANSWERING_UNITS = 32
"""Questions are shared out in this many runs, which workers take up side by side."""

SUCCEEDED = {"status": "succeeded", "finished_at": now()}


@dataclass(frozen=True)
class Draft:
    """A job or a study that has been checked, and has its defaults."""

    config: JobConfig
    examples: Sequence[Example] = ()
    held_out: Collection[int] = ()
    """The calibration rows."""
    questions: int = 0
    """How many it puts to an ensemble."""
    inexact_reason: str | None = None
    estimate: Estimate | None = None
    payer: Payer | None = None
    idempotency_key: str | None = None
    request_digest: str | None = None

    kind: Kind = "job"
    owner: str | None = None
    plan: Plan | None = None
    calibration_id: str | None = None
    """The job's, for an evaluation to test."""
    options: EvaluationOptions | None = None
    rewrites: int = 0
    """The steps that an evaluation's TextGrad baseline takes."""
    warnings: Sequence[str] = ()


def new_id(prefix: str) -> str:
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"  # Ids sort by age.


def job_row(draft: Draft) -> dict[str, Any]:
    documents = ("config", "estimate", "payer", "plan", "options", "warnings")
    plain = ("kind", "owner", "calibration_id", "inexact_reason", "idempotency_key", "request_digest")
    return {
        "id": new_id(ID_PREFIXES[draft.kind]),
        "status": "queued",
        "stage": _units(draft)[0][0],
        "created_at": now(),
        "started_at": now(),
        **{name: to_jsonable_python(getattr(draft, name)) for name in (*documents, *plain)},
    }


def work_rows(job_id: str, draft: Draft) -> list[dict[str, Any]]:
    return [
        {"job_id": job_id, "stage": stage, "part": part, "size": size} for stage, part, size in _units(draft)
    ]


def example_rows(job_id: str, draft: Draft) -> list[dict[str, Any]]:
    return [
        {
            "job_id": job_id,
            "row": example.row,
            "input": example.question.input,
            "context": example.question.context,
            "targets": example.targets,
            "held_out": example.row in draft.held_out,
        }
        for example in draft.examples
    ]


def _units(draft: Draft) -> list[tuple[Stage, int, int]]:
    """Each one's stage, part and size."""
    size = max(1, math.ceil(draft.questions / ANSWERING_UNITS))
    answering: list[tuple[Stage, int, int]] = [
        ("answer", start, min(size, draft.questions - start)) for start in range(0, draft.questions, size)
    ]
    if draft.kind == "evaluation":
        return [("baselines", 0, draft.rewrites), *answering, ("report", 0, 0)]
    if draft.kind == "calibration":
        return [*answering, ("calibrate", 0, 0)]
    sampler = draft.config.sampler
    chains: list[tuple[Stage, int, int]] = [
        ("sample", chain, sampler.schedule.length) for chain in range(sampler.chains)
    ]
    return [("prepare", 0, 0), *chains, ("summarise", 0, 0), *answering, ("calibrate", 0, 0)]
