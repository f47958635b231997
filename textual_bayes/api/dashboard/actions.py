"""The buttons and small forms that act on a job. Each does what its route in the API does."""

from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import Request, Response

from textual_bayes.api.dashboard.forms import Form, PostedForm, idempotency_key
from textual_bayes.api.dashboard.pages import page, page_router, see_other
from textual_bayes.api.dashboard.previews import Preview, start
from textual_bayes.api.dashboard.uploads import promise_values, promises
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer, JobId
from textual_bayes.api.routes import calibrations
from textual_bayes.api.routes.runs import resume
from textual_bayes.common.validation import parse
from textual_bayes.errors import Conflict
from textual_bayes.jobs.calibrate import draft_recalibration
from textual_bayes.jobs.fit.submit import digest, draft_extension
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.calibrations import RecalibrateRequest
from textual_bayes.schemas.jobs import ExtendRequest
from textual_bayes.schemas.runs import ResumeRequest
from textual_bayes.storage.records import Draft, StoredJob
from textual_bayes.storage.runs import RunStore, V

router = page_router()

CALIBRATIONS_SEARCHED = 20


def to_job(job_id: str, section: str = "") -> Response:
    return see_other(f"/ui/jobs/{job_id}{section}")


def resume_run(store: RunStore[V], id: str, form: Form, backend: Backend, payer: Payer) -> V:
    """Resumes a run under a form's caps, unless the run has gone on since the form was shown."""
    run = store.describe(id)
    if run.is_active or form.values.get("stopped_at", str(run.finished_at)) != str(run.finished_at):
        raise Conflict(
            f"this {store.kind} has been resumed since that page was shown, so its caps were left as they "
            "are: go back, and reload the page"
        )
    return resume(store, id, parse(ResumeRequest, {"budget": form.budget}), backend, payer)


@router.post("/ui/jobs/{job}/cancel")
def cancel(job: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    backend.storage.jobs.cancel(job)
    return to_job(job)


@router.post("/ui/jobs/{job}/resume")
def resume_job(job: JobId, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    return to_job(resume_run(backend.storage.jobs, job, form, backend, payer).id)


@router.post("/ui/jobs/{job}/promote")
def promote(job: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    backend.storage.jobs.promote(job)
    return to_job(job)


@router.get("/ui/jobs/{job}/extend")
def new_extension(request: Request, job: JobId, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    config = backend.storage.jobs.get(job).config
    values = {"steps": config.sampler.steps, **config.budget.model_dump()}
    form = Form({name: str(value) for name, value in values.items() if value is not None})
    return extend(request, job, form, backend, payer)


@router.post("/ui/jobs/{job}/extend")
def extend(
    request: Request, job: JobId, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer
) -> Response:
    storage, preview = backend.storage, Preview()
    parent = storage.jobs.get_succeeded(job, "be extended", by_name=False)
    with preview.noting_faults():
        asked = parse(ExtendRequest, {**form.given("steps"), "budget": form.budget})
        draft = draft_extension(parent, asked, storage, backend.models, payer)
        preview.draft = replace(draft, idempotency_key=idempotency_key(form, asked, parent.id))
    if preview.draft and "start" in form.values:
        return start(preview.draft, partial(storage.jobs.extend, parent), backend, "/ui/jobs/{id}")
    return _form_page(request, "extend.html", parent, form, preview, backend)


@router.get("/ui/jobs/{job}/recalibrate")
def new_calibration(request: Request, job: JobId, backend: CurrentBackend) -> Response:
    stored = backend.storage.jobs.get_succeeded(job, "be recalibrated", by_name=False)
    return _form_page(request, "recalibrate.html", stored, Form(promise_values(stored)), Preview(), backend)


@router.post("/ui/jobs/{job}/recalibrate")
def recalibrate(
    request: Request, job: JobId, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer
) -> Response:
    storage, preview = backend.storage, Preview()
    stored = storage.jobs.get_succeeded(job, "be recalibrated", by_name=False)
    with preview.noting_faults():
        # A blank rate takes its promise away.
        blank: dict[str, Any] = {} if stored.config.is_long else {"max_error": None, "max_miss": None}
        asked = parse(
            RecalibrateRequest, blank | promises(form, stored.config.is_long) | {"budget": form.budget}
        )
        draft = draft_recalibration(stored, asked, storage, backend.models, payer)
        key = idempotency_key(form, asked, stored.id, _last_other_bound(draft, backend))
        preview.draft = replace(draft, idempotency_key=key, request_digest=key and digest(asked))
    if preview.draft and "start" in form.values:
        return start(preview.draft, storage.calibrations.create, backend, f"/ui/jobs/{stored.id}")
    return _form_page(request, "recalibrate.html", stored, form, preview, backend)


def _last_other_bound(draft: Draft, backend: Backend) -> str | None:
    """Returns the latest calibration for another bound. Going back to a bound after that is no repeat."""
    store = backend.storage.calibrations
    ids = (run.id for run in store.page(CALIBRATIONS_SEARCHED, owner=draft.owner).items)
    return next((id for id in ids if store.get(id).config.calibration != draft.config.calibration), None)


def _form_page(
    request: Request, template: str, job: StoredJob, form: Form, preview: Preview, backend: Backend
) -> Response:
    view = backend.storage.jobs.describe(job.id)
    return page(request, template, preview.status, job=view, stored=job, values=form.values, preview=preview)


@router.post("/ui/evaluations/{id}/cancel")
def cancel_evaluation(id: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    backend.storage.evaluations.cancel(id)
    return see_other(f"/ui/evaluations/{id}")


@router.post("/ui/evaluations/{id}/resume")
def resume_evaluation(id: JobId, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    return see_other(
        f"/ui/evaluations/{resume_run(backend.storage.evaluations, id, form, backend, payer).id}"
    )


@router.post("/ui/calibrations/{id}/cancel")
def cancel_calibration(id: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    backend.storage.calibrations.cancel(id)
    return to_job(backend.storage.calibrations.describe(id).job)


@router.post("/ui/calibrations/{id}/resume")
def resume_calibration(id: JobId, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    return to_job(resume_run(backend.storage.calibrations, id, form, backend, payer).job)


@router.post("/ui/calibrations/{id}/promote")
def promote_calibration(id: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    return to_job(calibrations.promote_calibration(id, backend).job)
