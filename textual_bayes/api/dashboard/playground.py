"""Asking a job a question, to see how it reaches its answer."""

from typing import Any

from fastapi import Request, Response

from textual_bayes.api.dashboard.forms import Form, PostedForm
from textual_bayes.api.dashboard.pages import page, page_router
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer
from textual_bayes.common.concurrency import in_thread
from textual_bayes.common.validation import parse
from textual_bayes.errors import TextualBayesError
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.examples import Text
from textual_bayes.schemas.predictions import PredictRequest
from textual_bayes.serving.claims import ClaimFilter
from textual_bayes.storage.jobs import ServedJob
from textual_bayes.web.problems import status_of

router = page_router()

JOBS_OFFERED = 200


@router.get("/ui/playground")
def playground(request: Request, backend: CurrentBackend, job: Text = "") -> Response:
    values = {"job": backend.storage.jobs.get_succeeded(job, "answer").id} if job else {}
    return _page(request, backend.storage.jobs.answering(JOBS_OFFERED), Form(values))


@router.post("/ui/playground")
async def ask(request: Request, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    jobs = await in_thread(backend.storage.jobs.answering, JOBS_OFFERED)
    try:
        shown = await _answer(form, backend, payer)
        return _page(request, jobs, form, **shown)
    except TextualBayesError as error:
        return _page(request, jobs, form, status_of(error), error=str(error))


async def _answer(form: Form, backend: Backend, payer: Payer) -> dict[str, Any]:
    """Returns what the page shows of an answer, which is neither stored nor counted as traffic."""
    request = parse(PredictRequest, form.given("job", "input", "context"))
    ensemble = await backend.service.find(request.job)
    with backend.service.turn(ensemble, payer):
        if isinstance(ensemble, ClaimFilter):
            return {
                "filtered": await ensemble.filter(request.question),
                "voters": ensemble.voters,
                "checks": ensemble.rule.samples,
                "has_own_prompt": (await in_thread(backend.storage.jobs.get, ensemble.job.id)).config.prompt,
            }
        prediction, poll = await ensemble.predict(request.question)
    return {
        "prediction": prediction,
        "votes": list(zip(poll.inputs, poll.replies, strict=True)),
        "calibration": ensemble.calibration,
        "has_own_prompt": bool(ensemble.pollster.task.opening),
    }


def _page(request: Request, jobs: list[ServedJob], form: Form, status: int = 200, **result: Any) -> Response:
    result = dict.fromkeys(("prediction", "filtered", "error")) | result
    return page(request, "playground.html", status, jobs=jobs, values=form.values, **result)
