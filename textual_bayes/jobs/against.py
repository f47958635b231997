"""The other job of a comparison, as it was served when the comparison was asked for."""

from collections.abc import Sequence
from dataclasses import replace

from textual_bayes.errors import Conflict, NotFound
from textual_bayes.jobs.estimate import estimate_recalibration
from textual_bayes.jobs.rows import LEARNING_ROLES, current_rows, question_key, with_role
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
    if len(shapes) > 1:
        return "their answers have different fields"
    theirs = _grading(other)
    differences = (name for name, value in _grading(own).items() if value != theirs[name])
    return next((f"they are graded by different {name}" for name in differences), None)


def judge_of(config: JobConfig) -> str | None:
    """Returns the model that grades a job's short answers, if one does."""
    judge = config.models.judge
    return judge.name if judge and config.task.answer_type.can_be_judged else None


def _grading(config: JobConfig) -> dict[str, object]:
    """Returns all that decides whether an answer is right. Without a tolerance, the other choices do not."""
    task = config.task
    return {
        "types of answer": task.type_name,
        "tolerances": task.tolerance or 0,
        "scales": task.choices if task.tolerance else (),
        "judges": judge_of(config),
    }


def new_to(jobs: Sequence[StoredJob], rows: Sequence[Example], storage: Storage) -> list[Example]:
    """Returns the rows that none of these jobs has learned from."""
    learned = [each for job in jobs for each in with_role(current_rows(job, storage), *LEARNING_ROLES)]
    known = set(map(question_key, learned))
    return [each for each in rows if question_key(each) not in known]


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
    alarm = job.alarm if job.calibration_id == version.calibration_id else None
    return replace(job, calibration_id=version.calibration_id, calibration=calibration, alarm=alarm)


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
