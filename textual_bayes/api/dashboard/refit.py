"""The form that refits a job, with a preview of what that would add, keep and cost."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response

from textual_bayes.api.dashboard.forms import Form, PostedForm, idempotency_key
from textual_bayes.api.dashboard.pages import page, page_router
from textual_bayes.api.dashboard.previews import Preview, read_preview, start
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer, Reference
from textual_bayes.common.validation import parse
from textual_bayes.jobs.refit.submit import IMPORTED, draft_refit
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.config import ModelRoles
from textual_bayes.schemas.examples import MOST_EXAMPLES
from textual_bayes.schemas.jobs import NO_MODEL, Job, RefitRequest
from textual_bayes.storage.records import Draft

router = page_router()

_PROMOTE = {"always": True, "never": False}


@router.get("/ui/jobs/{job}/refit")
def new_refit(request: Request, job: Reference, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    view = backend.storage.jobs.describe(job)
    values = {name: str(cap) for name, cap in view.budget.items() if cap is not None}
    preview = Preview()
    if backend.storage.predictions.with_targets(view.id, 1) and view.status == "succeeded":
        # Feedback is the usual reason to come here, so its estimate is shown at once.
        preview = _preview(view, Form(values := values | {"feedback": "yes"}), backend, payer)
    return _form_page(request, view, values, preview, backend)


@router.post("/ui/jobs/{job}/refit")
def start_refit(
    request: Request, job: Reference, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer
) -> Response:
    view = backend.storage.jobs.describe(job)
    preview = _preview(view, form, backend, payer)
    if preview.draft and "start" in form.values:
        return start(preview.draft, backend.storage.jobs.create, backend, "/ui/jobs/{id}")
    return _form_page(request, view, form.values, preview, backend, preview.status)


def _preview(job: Job, form: Form, backend: Backend, payer: Payer) -> Preview:
    storage = backend.storage

    def draft(rows: list[dict[str, Any]], config: Mapping[str, Any]) -> Draft:
        models = form.given(*ModelRoles.model_fields)
        body = {
            "feedback": "feedback" in form.values,
            "examples": rows,
            "teach_only": bool(rows) and "teach_only" in form.values,
            "models": {role: None if name == NO_MODEL else name for role, name in models.items()},
            "promote": _PROMOTE.get(form.values.get("promote", "")),
            "budget": form.budget,
        }
        asked = parse(RefitRequest, body)
        # After more feedback or a recalibration, the same form asks for another refit.
        reported = storage.predictions.with_targets(job.id, MOST_EXAMPLES) if asked.feedback else []
        key = idempotency_key(form, asked, job.id, storage.jobs.get(job.id).calibration_id, repr(reported))
        return draft_refit(job.id, asked, storage, backend.models, payer, key)

    if storage.jobs.is_imported(job.id):
        return Preview()
    if form.file:
        return read_preview(form, lambda: job.config, draft)
    preview = Preview()
    with preview.noting_faults():
        preview.draft = draft([], job.config)
    return preview


def _form_page(
    request: Request,
    job: Job,
    values: Mapping[str, str],
    preview: Preview,
    backend: Backend,
    status: int = 200,
) -> Response:
    storage = backend.storage
    reported = storage.predictions.with_targets(job.id, MOST_EXAMPLES)
    return page(
        request,
        "refit.html",
        status,
        job=job,
        values=values,
        preview=preview,
        obstacle=f"This job {IMPORTED}." if storage.jobs.is_imported(job.id) else None,
        reported=len(reported),
        audited=sum(each.audited for each in reported),
        priced=list(backend.settings.prices),
    )
