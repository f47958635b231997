"""Routes that change a job. They take only its id, because a name can move."""

from fastapi import APIRouter

from textual_bayes.api.parameters import CurrentBackend, CurrentPayer, JobId
from textual_bayes.runtime.caps import check_models
from textual_bayes.schemas.replies import Job
from textual_bayes.schemas.requests import ResumeRequest

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post("/{job}/cancel")
def cancel_job(job: JobId, backend: CurrentBackend) -> Job:
    """Stop a job. Its steps are kept, and it can be resumed."""
    backend.storage.jobs.cancel(job)
    return backend.storage.jobs.describe(job)


@router.post("/{job}/resume")
def resume_job(
    job: JobId, backend: CurrentBackend, payer: CurrentPayer, request: ResumeRequest | None = None
) -> Job:
    """Go on from the last stored step of each chain. The caller's key pays from here on."""
    config = backend.storage.jobs.get(job, by_name=False).config
    budget = request.budget if request and request.budget else config.budget
    check_models(backend.models, config.models, budget, payer)
    backend.storage.jobs.resume(job, budget, payer)
    resumed = backend.storage.jobs.describe(job)
    backend.broker.wake_job(job, again=True)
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
