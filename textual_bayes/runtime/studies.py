"""What evaluations and calibrations share when they are drafted."""

from typing import Any

from textual_bayes.schemas.options import Budget
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.validation import parse


def study_config(job: StoredJob, budget: Budget, target: dict[str, Any], **changes: Any) -> JobConfig:
    """`target` changes the calibration options that are in force."""
    calibration = job.calibration_options.model_dump() | target
    return parse(
        JobConfig, dict(job.config) | {"name": None, "budget": budget, "calibration": calibration, **changes}
    )


def leak_warnings(job: StoredJob, storage: Storage, left_out: int) -> list[str]:
    warnings = (
        [f"left out {left_out:,} calibration rows that repeat another, or that the chains saw"]
        if left_out
        else []
    )
    if job.config.objective != "prior" and storage.jobs.is_imported(job.id):
        warnings.append(
            "the job was imported without its examples: make sure that these rows were not among them"
        )
    return warnings
