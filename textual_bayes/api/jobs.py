"""Routes that create, read and control jobs. Reads take an id or a name; changes take only the id."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Response

from textual_bayes.api.backend import CurrentBackend
from textual_bayes.runtime.submission import draft_job
from textual_bayes.schemas.replies import Job, Page, Sample, Step
from textual_bayes.schemas.requests import JOB_ID, JobSpec, ResumeRequest
from textual_bayes.storage.steps import CURSOR_PATTERN
from textual_bayes.validation import Text

router = APIRouter(prefix="/jobs", tags=["jobs"])

Reference = Annotated[Text, Path(description="A job's id or name")]
JobId = Annotated[Text, Path(description="A job's id")]
Limit = Annotated[int, Query(ge=1, le=1000)]
JobCursor = Annotated[str | None, Query(pattern=f"^{JOB_ID.pattern}$")]
StepCursor = Annotated[str | None, Query(pattern=CURSOR_PATTERN)]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")]


@router.post("", status_code=202)
def create_job(
    spec: JobSpec, backend: CurrentBackend, response: Response, idempotency_key: IdempotencyKey = None
) -> Job:
    """Start sampling prompts for a task."""
    backend.models.check(spec.models, spec.budget)
    job_id = backend.storage.jobs.create(draft_job(spec, idempotency_key))
    job = backend.storage.jobs.describe(job_id)
    backend.broker.wake_job(job_id)
    response.headers["Location"] = f"/jobs/{job_id}"
    return job


@router.get("")
def list_jobs(backend: CurrentBackend, limit: Limit = 100, cursor: JobCursor = None) -> Page[Job]:
    """Newest first."""
    return backend.storage.jobs.page(limit, cursor)


@router.get("/{job}")
def get_job(job: Reference, backend: CurrentBackend) -> Job:
    return backend.storage.jobs.describe(job)


@router.get("/{job}/samples")
def list_samples(
    job: Reference, backend: CurrentBackend, limit: Limit = 100, cursor: StepCursor = None
) -> Page[Sample]:
    """The prompts sampled so far, chain by chain. Duplicates are the posterior's weights."""
    stored = backend.storage.jobs.get(job)
    return backend.storage.steps.samples(stored.id, stored.config.sampler.schedule, limit, cursor)


@router.get("/{job}/steps")
def list_steps(
    job: Reference, backend: CurrentBackend, limit: Limit = 100, cursor: StepCursor = None
) -> Page[Step]:
    """Every proposal, warm-up and rejected ones included, with the terms of its ratio."""
    stored = backend.storage.jobs.get(job)
    return backend.storage.steps.steps(stored.id, stored.config.sampler.schedule, limit, cursor)


@router.post("/{job}/cancel")
def cancel_job(job: JobId, backend: CurrentBackend) -> Job:
    """Stop a job. Its steps are kept, and it can be resumed."""
    backend.storage.jobs.cancel(job)
    return backend.storage.jobs.describe(job)


@router.post("/{job}/resume")
def resume_job(job: JobId, backend: CurrentBackend, request: ResumeRequest | None = None) -> Job:
    """Go on from the last stored step of each chain."""
    budget = request.budget if request else None
    config = backend.storage.jobs.get(job).config
    backend.models.check(config.models, budget or config.budget)
    backend.storage.jobs.resume(job, budget)
    resumed = backend.storage.jobs.describe(job)
    backend.broker.wake_job(job)
    return resumed


@router.post("/{job}/promote")
def promote_job(job: JobId, backend: CurrentBackend) -> Job:
    """Point the job's name at it, whether it is newer or older than the job that has the name."""
    backend.storage.jobs.promote(job)
    return backend.storage.jobs.describe(job)


@router.delete("/{job}", status_code=204)
def delete_job(job: JobId, backend: CurrentBackend) -> None:
    """Remove a job with its examples and steps. If its name points at it, the name goes too."""
    backend.storage.jobs.delete(job)
