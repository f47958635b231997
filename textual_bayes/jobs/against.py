"""The other job of a comparison, as it was served when the comparison was asked for."""

from collections.abc import Sequence
from dataclasses import replace

from textual_bayes.errors import Conflict, NotFound
from textual_bayes.jobs.estimate import estimate_recalibration
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.config import JobConfig
from textual_bayes.schemas.runs import Estimate
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.connections import Models
from textual_bayes.serving.predictor import Predictor
from textual_bayes.serving.service import stored_calibration
from textual_bayes.storage import Storage
from textual_bayes.storage.records import JobVersion, StoredJob
from textual_bayes.task.definition import Example


def obstacle(own: JobConfig, other: JobConfig) -> str | None:
    """Returns the reason why two jobs cannot be graded on the same labelled rows, if there is one."""
    if own.is_long or other.is_long:
        return "long answers are not simply right or wrong"
    shapes = {(each.task.schema, frozenset(each.task.labels)) for each in (own, other)}
    return "their answers have different fields" if len(shapes) > 1 else None


def version_of(job: StoredJob) -> JobVersion:
    return JobVersion(job.id, job.calibration_id)


def load_version(version: JobVersion, storage: Storage, models: Models) -> StoredJob:
    """Returns a job with the calibration that it had in this version, even if it now serves another."""
    try:
        job = storage.jobs.get(version.id)
        calibration = stored_calibration(storage, version.calibration_id) if version.calibration_id else None
    except NotFound:  # A worker would take that for the deletion of its own run.
        raise Conflict(f"{version.id}, or the calibration that it served, has been deleted") from None
    calibration = calibration and calibration.with_renamed(models.renamed)
    return replace(job, calibration_id=version.calibration_id, calibration=calibration)


def as_served(job: StoredJob, storage: Storage, models: Models) -> Predictor:
    """Returns the predictor of a job of short answers, for a run to ask."""
    assembly = Assembly(job.config, models, urgent=False, plan=job.plan)
    prompts = storage.steps.posterior(job.id, job.config.sampler)
    predictor = assembly.served(prompts, None, job.calibration, storage.deciders.served_by(job))
    assert isinstance(predictor, Predictor), "long answers are not compared"
    return predictor


def with_calls_to(
    cost: Estimate, other: StoredJob, rows: Sequence[Example], models: Models, phase: str, prefix: str = ""
) -> Estimate:
    """Returns an estimate that also covers another job's answers to some rows, with a prefix on its roles."""
    more = estimate_recalibration(
        other.config, [replace(each, role="certify") for each in rows], models, other.plan
    )
    usage, phases = dict(cost.usage), dict(cost.phases)
    for role, used in more.usage.items():
        usage[prefix + role] = usage.get(prefix + role, Usage()) + used
        phases[phase] = phases.get(phase, Usage()) + used
    sums = {
        "calls": cost.calls + more.calls,
        "tokens": cost.tokens + more.tokens,
        "usd": None if cost.usd is None or more.usd is None else cost.usd + more.usd,
        "surrogate_tokens": cost.surrogate_tokens + more.surrogate_tokens,
        "seconds": (cost.seconds or 0) + (more.seconds or 0),
    }
    return cost.model_copy(update={**sums, "usage": usage, "phases": phases})
