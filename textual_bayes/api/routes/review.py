"""Routes that list a job's stored predictions and its own rows, and that draw its audit."""

from typing import Annotated

from fastapi import APIRouter, Query

from textual_bayes.api.dependencies import CurrentBackend, Limit, Reference
from textual_bayes.jobs.review import job_rows
from textual_bayes.schemas.review import PREDICTION_ID, Audit, AuditRequest, LabelledRow, StoredPrediction
from textual_bayes.schemas.runs import Page

router = APIRouter(prefix="/jobs/{job}", tags=["review"])


@router.get("/predictions")
def list_predictions(
    job: Reference,
    backend: CurrentBackend,
    abstain: Annotated[bool | None, Query(description="Whether the job abstained")] = None,
    feedback: Annotated[bool | None, Query(description="Whether the right answer has been given")] = None,
    correct: Annotated[bool | None, Query(description="Whether feedback showed it to be right")] = None,
    audit: Annotated[bool | None, Query(description="Whether it has been drawn for the audit")] = None,
    limit: Limit = 100,
    cursor: Annotated[str | None, Query(pattern=PREDICTION_ID)] = None,
) -> Page[StoredPrediction]:
    """List the job's stored predictions with their inputs and feedback, newest first."""
    stored = backend.storage.jobs.get(job)
    return backend.storage.predictions.page(
        stored, limit, cursor, abstain=abstain, feedback=feedback, correct=correct, audit=audit
    )


@router.post("/audit")
def draw_audit(job: Reference, backend: CurrentBackend, request: AuditRequest | None = None) -> Audit:
    """Draw stored predictions at random, until `size` of them wait for feedback. Give it in their order."""
    stored, store = backend.storage.jobs.get_succeeded(job, "be audited"), backend.storage.predictions
    waiting = store.draw(stored, (request or AuditRequest()).size)
    return Audit(items=waiting, audited=store.count_audited(stored.id))


@router.get("/rows")
def list_rows(
    job: Reference,
    backend: CurrentBackend,
    suspect: Annotated[bool | None, Query(description="Whether the label is probably wrong")] = None,
    correct: Annotated[bool | None, Query(description="Whether the answer matches the label")] = None,
    limit: Limit = 100,
    cursor: Annotated[str, Query(pattern=r"^[0-9]{1,9}$")] = "0",
) -> Page[LabelledRow]:
    """List the job's labelled rows in order, each with the answer of a fit that did not see it."""
    rows = [
        row
        for row in job_rows(backend.storage.jobs.get(job), backend.storage)
        if suspect in (None, row.suspect) and correct in (None, row.correct)
    ]
    start, stop = int(cursor), int(cursor) + limit
    return Page[LabelledRow](items=rows[start:stop], next=str(stop) if stop < len(rows) else None)
