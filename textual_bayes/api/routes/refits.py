"""Routes for refits. A refit is a job, so the routes for jobs read, cancel, resume and delete it."""

from fastapi import APIRouter, Response

from textual_bayes.api.dependencies import CurrentBackend, CurrentPayer, IdempotencyKey, JobId
from textual_bayes.api.routes.runs import announce
from textual_bayes.jobs.refit.submit import draft_refit
from textual_bayes.schemas.jobs import Job, RefitRequest
from textual_bayes.schemas.runs import Estimate

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post("/{job}/refit", status_code=202)
def refit_job(
    job: JobId,
    request: RefitRequest,
    backend: CurrentBackend,
    payer: CurrentPayer,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Make a new job from this one's settings and rows, with its feedback, more rows or other models."""
    draft = draft_refit(job, request, backend.storage, backend.models, payer, idempotency_key)
    return announce(backend.storage.jobs, backend.storage.jobs.create(draft), backend, response)


@router.post("/{job}/refit/estimate")
def estimate_refit(
    job: JobId, request: RefitRequest, backend: CurrentBackend, payer: CurrentPayer
) -> Estimate:
    """Check a refit, and estimate its hosted calls. Nothing is stored or spent."""
    estimate = draft_refit(job, request, backend.storage, backend.models, payer).estimate
    assert estimate is not None
    return estimate
