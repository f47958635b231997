"""Routes for evaluations and calibrations."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from textual_bayes.api.parameters import (
    CurrentBackend,
    CurrentPayer,
    IdCursor,
    IdempotencyKey,
    JobId,
    Limit,
    Reference,
)
from textual_bayes.api.starting import announce, resume
from textual_bayes.errors import Conflict
from textual_bayes.evaluation.trials import Answer
from textual_bayes.runtime.evaluations import draft_evaluation
from textual_bayes.runtime.recalibration import draft_recalibration
from textual_bayes.schemas.replies import Estimate, Page
from textual_bayes.schemas.requests import ResumeRequest
from textual_bayes.schemas.studies import CalibrationRun, Evaluation, EvaluationRequest, RecalibrateRequest
from textual_bayes.validation import Text

evaluations = APIRouter(prefix="/evaluations", tags=["evaluations"])
calibrations = APIRouter(tags=["calibrations"])

SVG = "image/svg+xml"

StudyId = Annotated[Text, Path()]


@evaluations.post("", status_code=202)
def create_evaluation(
    request: EvaluationRequest,
    backend: CurrentBackend,
    payer: CurrentPayer,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Evaluation:
    """Compare a job with baselines, on labelled rows."""
    store = backend.storage.evaluations
    draft = draft_evaluation(request, backend.storage, backend.models, payer, idempotency_key)
    return announce(store, store.create(draft), backend, response)


@evaluations.post("/estimate")
def estimate_evaluation(request: EvaluationRequest, backend: CurrentBackend, payer: CurrentPayer) -> Estimate:
    """Check an evaluation, and estimate its hosted calls. Nothing is stored or spent."""
    estimate = draft_evaluation(request, backend.storage, backend.models, payer, None).estimate
    assert estimate is not None
    return estimate


@evaluations.get("")
def list_evaluations(
    backend: CurrentBackend,
    job: Annotated[Text | None, Query(description="Only those of this job")] = None,
    limit: Limit = 100,
    cursor: IdCursor = None,
) -> Page[Evaluation]:
    """Newest first."""
    owner = None if job is None else backend.storage.jobs.get(job).id
    return backend.storage.evaluations.page(limit, cursor, owner)


@evaluations.get("/{id}")
def get_evaluation(id: StudyId, backend: CurrentBackend) -> Evaluation:
    return backend.storage.evaluations.describe(id)


@evaluations.get("/{id}/answers")
def list_answers(
    id: StudyId,
    backend: CurrentBackend,
    limit: Limit = 100,
    cursor: Annotated[int, Query(ge=-1, lt=2**31)] = -1,
) -> Page[Answer]:
    """Every method's raw answers to every question so far."""
    return backend.storage.answers.page(backend.storage.evaluations.get(id).id, limit, cursor)


@evaluations.get("/{id}/plot", response_class=Response, responses={200: {"content": {SVG: {}}}})
def plot_evaluation(id: StudyId, backend: CurrentBackend) -> Response:
    """Reliability diagrams and risk against coverage; or, for long answers, factuality and its cost."""
    from textual_bayes.charts.reports import draw_report

    evaluation = backend.storage.evaluations.describe(id)
    if evaluation.report is None:
        raise Conflict(f"evaluation {id} has no figures yet: its status is {evaluation.status}")
    return Response(draw_report(evaluation.report), media_type=SVG)


@evaluations.post("/{id}/cancel")
def cancel_evaluation(id: StudyId, backend: CurrentBackend) -> Evaluation:
    backend.storage.evaluations.cancel(id)
    return backend.storage.evaluations.describe(id)


@evaluations.post("/{id}/resume")
def resume_evaluation(
    id: StudyId, backend: CurrentBackend, payer: CurrentPayer, request: ResumeRequest | None = None
) -> Evaluation:
    """Go on from the last stored answers."""
    return resume(backend.storage.evaluations, id, request, backend, payer)


@evaluations.delete("/{id}", status_code=204)
def delete_evaluation(id: StudyId, backend: CurrentBackend) -> None:
    backend.storage.evaluations.delete(id)


@calibrations.post("/jobs/{job}/recalibrate", status_code=202)
def recalibrate(
    job: JobId, request: RecalibrateRequest, backend: CurrentBackend, payer: CurrentPayer, response: Response
) -> CalibrationRun:
    """Calibrate a succeeded job on other rows, or for another bound, without sampling again."""
    stored = backend.storage.jobs.get_succeeded(job, "be recalibrated", by_name=False)
    draft, store = (
        draft_recalibration(stored, request, backend.storage, backend.models, payer),
        backend.storage.calibrations,
    )
    return announce(store, store.create(draft), backend, response)


@calibrations.get("/jobs/{job}/calibrations")
def list_calibrations(
    job: Reference, backend: CurrentBackend, limit: Limit = 100, cursor: IdCursor = None
) -> Page[CalibrationRun]:
    """Newest first."""
    return backend.storage.calibrations.page(limit, cursor, backend.storage.jobs.get(job).id)


@calibrations.get("/calibrations/{id}")
def get_calibration(id: StudyId, backend: CurrentBackend) -> CalibrationRun:
    return backend.storage.calibrations.describe(id)


@calibrations.post("/calibrations/{id}/cancel")
def cancel_calibration(id: StudyId, backend: CurrentBackend) -> CalibrationRun:
    backend.storage.calibrations.cancel(id)
    return backend.storage.calibrations.describe(id)


@calibrations.post("/calibrations/{id}/resume")
def resume_calibration(
    id: StudyId, backend: CurrentBackend, payer: CurrentPayer, request: ResumeRequest | None = None
) -> CalibrationRun:
    return resume(backend.storage.calibrations, id, request, backend, payer)


@calibrations.post("/calibrations/{id}/promote")
def promote_calibration(id: StudyId, backend: CurrentBackend) -> CalibrationRun:
    """Make the job's predictions use this calibration, whether it is newer or older than the current one."""
    backend.storage.calibrations.promote(id)
    return backend.storage.calibrations.describe(id)


@calibrations.delete("/calibrations/{id}", status_code=204)
def delete_calibration(id: StudyId, backend: CurrentBackend) -> None:
    """Remove one that is not in use, with its rows."""
    backend.storage.calibrations.delete(id)
