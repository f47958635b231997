"""The form that compares a job with baselines, and the page of one comparison."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response

from textual_bayes.api.dashboard.forms import PostedForm, idempotency_key
from textual_bayes.api.dashboard.pages import page, page_router
from textual_bayes.api.dashboard.previews import Preview, read_preview, start
from textual_bayes.api.dashboard.status import run_statuses, spend
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer, IdCursor, JobId, Reference
from textual_bayes.common.validation import parse
from textual_bayes.display.comparison import too_few
from textual_bayes.jobs.evaluate.submit import draft_evaluation
from textual_bayes.schemas.evaluations import EvaluationRequest
from textual_bayes.schemas.jobs import Job
from textual_bayes.storage.records import Draft

router = page_router()

COMPARISONS_A_PAGE = 20
JOBS_OFFERED = 200


@router.get("/ui/jobs/{job}/evaluate")
def new_evaluation(
    request: Request, job: Reference, backend: CurrentBackend, cursor: IdCursor = None
) -> Response:
    view = backend.storage.jobs.describe(job)
    return _form_page(request, view, {}, Preview(), backend, cursor)


@router.post("/ui/jobs/{job}/evaluate")
def start_evaluation(
    request: Request, job: Reference, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer
) -> Response:
    storage = backend.storage
    view = storage.jobs.describe(job)

    def draft(rows: list[dict[str, Any]], config: Mapping[str, Any]) -> Draft:
        options = form.given("samples", "baseline_prompt", "against")
        asked = parse(EvaluationRequest, {"job": view.id, "examples": rows, "budget": form.budget, **options})
        key = idempotency_key(form, asked, storage.jobs.get(view.id).calibration_id)
        return draft_evaluation(asked, storage, backend.models, payer, key)

    preview = read_preview(form, lambda: view.config, draft)
    if preview.draft and "start" in form.values:
        return start(preview.draft, storage.evaluations.create, backend, "/ui/evaluations/{id}")
    if preview.examples and (doubt := too_few(len(preview.examples))):
        preview.notices.append(doubt)
    return _form_page(request, view, form.values, preview, backend)


def _form_page(
    request: Request,
    job: Job,
    values: Mapping[str, str],
    preview: Preview,
    backend: Backend,
    cursor: str | None = None,
) -> Response:
    earlier = backend.storage.evaluations.page(COMPARISONS_A_PAGE, cursor, owner=job.id)
    return page(
        request,
        "evaluate.html",
        preview.status,
        job=job,
        values=values,
        preview=preview,
        evaluations=run_statuses(earlier.items, backend),
        older=earlier.next,
        rivals=[each for each in backend.storage.jobs.answering(JOBS_OFFERED) if each.id != job.id],
    )


@router.get("/ui/evaluations/{id}")
def show_evaluation(request: Request, id: JobId, backend: CurrentBackend, again: bool = False) -> Response:
    storage = backend.storage
    evaluation, stored = storage.evaluations.describe(id), storage.evaluations.get(id)
    return page(
        request,
        "comparison.html",
        evaluation=evaluation,
        job=storage.jobs.describe(evaluation.job),
        status=run_statuses([evaluation], backend)[0],
        spend=spend(evaluation, stored.config, storage.spending.spent(id) if stored.against else None),
        again=again,
    )
