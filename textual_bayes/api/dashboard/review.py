"""The page on which a person gives the right answers, and the page of a job's own rows."""

import json
from collections.abc import Sequence
from string import digits
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field

from textual_bayes.api.dashboard.forms import Form, PostedForm
from textual_bayes.api.dashboard.pages import page, page_router, see_other
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer, Reference
from textual_bayes.api.routes.predictions import feedback
from textual_bayes.common.concurrency import in_thread
from textual_bayes.common.validation import parse
from textual_bayes.errors import InvalidInput, TextualBayesError
from textual_bayes.jobs.review import job_rows
from textual_bayes.schemas.predictions import FeedbackRequest
from textual_bayes.schemas.review import PREDICTION_ID, StoredPrediction, as_target, by_suspicion, target_text
from textual_bayes.storage.predictions import PredictionStore
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.definition import Task
from textual_bayes.web.problems import status_of

router = page_router()

AUDIT_EVERY = 3
MOST_COUNTED = 1000
MOST_BUTTONS = 9
"""Each button has a digit as its key. With more choices, the answer is typed."""
ROWS_SHOWN = 50

PredictionId = Annotated[str | None, Field(pattern=PREDICTION_ID)]


class Place(BaseModel):
    """A place is how far a reviewer has got. It is kept in the address, so Back and reloading work."""

    only: Literal["abstentions", "audit"] | None = None
    turn: Annotated[int, Field(ge=0, le=10**9)] = 0
    skipped: PredictionId = None
    """The last abstention that was skipped. Only older ones are offered."""
    last: PredictionId = None
    """The prediction that was just reviewed."""
    again: PredictionId = None
    """A prediction to show out of turn, so that its feedback can be changed."""

    def query(self, **changes: object) -> str:
        values = self.model_dump(exclude={"last", "again"}) | changes
        return "?" + urlencode({name: value for name, value in values.items() if value})


@router.get("/ui/jobs/{job}/review")
def review(
    request: Request, job: Reference, place: Annotated[Place, Query()], backend: CurrentBackend
) -> Response:
    return _review_page(request, backend.storage.jobs.get_succeeded(job, "be reviewed"), place, backend)


@router.post("/ui/jobs/{job}/review")
async def give_answer(
    request: Request,
    job: Reference,
    place: Annotated[Place, Query()],
    form: PostedForm,
    backend: CurrentBackend,
    payer: CurrentPayer,
) -> Response:
    stored = await in_thread(backend.storage.jobs.get_succeeded, job, "be reviewed")
    try:
        body = {"prediction": place.again, "target": _target(form, stored.config.task)}
        await feedback(parse(FeedbackRequest, body), backend, payer)
    except TextualBayesError as error:
        return await in_thread(_review_page, request, stored, place, backend, form, error)
    return see_other(f"/ui/jobs/{stored.id}/review{place.query(turn=place.turn + 1, last=place.again)}")


@router.get("/ui/jobs/{job}/rows")
def rows(
    request: Request,
    job: Reference,
    backend: CurrentBackend,
    show: Literal["suspect", "wrong", "all"] = "suspect",
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    stored = backend.storage.jobs.get(job)
    every = job_rows(stored, backend.storage)
    wrong = sorted((row for row in every if row.correct is False), key=lambda row: -(row.confidence or 0))
    listed = {"suspect": by_suspicion(every), "wrong": wrong, "all": every}[show]
    return page(
        request,
        "rows.html",
        job=backend.storage.jobs.describe(stored.id),
        every=every,
        rows=listed[start : start + ROWS_SHOWN],
        listed=len(listed),
        show=show,
        start=start,
        step=ROWS_SHOWN,
        as_target=lambda answer: as_target([answer], stored.config.task),
    )


def _review_page(
    request: Request,
    job: StoredJob,
    place: Place,
    backend: Backend,
    form: Form | None = None,
    error: TextualBayesError | None = None,
) -> Response:
    store, task = backend.storage.predictions, job.config.task
    choices = task.choices or task.labels
    item = (store.find(job, place.again) if place.again else None) or _next(store, job, place)
    # Seeing the job's answer would sway a reviewer towards it, and so flatter the bound.
    is_blind = bool(item and item.audit and choices)
    given = _filled_in(item, task, is_blind) if item else {}
    return page(
        request,
        "review.html",
        status_of(error) if error else 200,
        job=backend.storage.jobs.describe(job.id),
        place=place,
        item=item,
        is_blind=is_blind,
        last=store.find(job, place.last) if place.last else None,
        waiting=store.count_waiting(job.id, MOST_COUNTED),
        most_counted=MOST_COUNTED,
        audited=store.count_audited(job.id),
        alarm=job.alarm,
        is_storing=backend.settings.store_predictions,
        control=_control(task),
        choices=choices,
        keys=_keys(choices),
        values=form.values if form and item and item.id == place.again else given,
        error=error and str(error).removeprefix("target: "),
        target_text=target_text,
    )


def _next(store: PredictionStore, job: StoredJob, place: Place) -> StoredPrediction | None:
    """Returns an abstention, or on every third turn the audit's next. Either goes on without the other."""

    def abstentions() -> list[StoredPrediction]:
        wanted = place.only != "audit"
        return store.page(job, 1, place.skipped, abstain=True, feedback=False).items if wanted else []

    def audit() -> list[StoredPrediction]:
        return store.draw(job, 1) if place.only != "abstentions" else []

    is_audits_turn = place.turn % AUDIT_EVERY == AUDIT_EVERY - 1
    found = (audit() or abstentions()) if is_audits_turn else (abstentions() or audit())
    return found[0] if found else None


def _control(task: Task) -> str:
    """Returns the kind of field in which the right answer is given."""
    if task.type_name in ("set", "object"):
        return task.type_name
    return "buttons" if 0 < len(task.choices) <= MOST_BUTTONS else "line"


def _keys(choices: Sequence[str]) -> list[str]:
    """Returns each choice's key, or "" once they run out. A digit is its own, so that 1 never answers 0."""
    free = (digit for digit in digits[1:] if digit not in choices)
    return [choice if choice in set(digits) else next(free, "") for choice in choices]


def _filled_in(item: StoredPrediction, task: Task, is_blind: bool) -> dict[str, str]:
    """Returns the form's values: any earlier feedback, or else the job's answer."""
    known = item.target
    if known is None and item.answer is not None and not is_blind:
        known = as_target([item.answer], task)
    if known is None:
        return {}
    if task.type_name == "set":
        return {f"label-{place}": label for place, label in enumerate(task.labels) if label in known}
    if isinstance(known, dict):
        return {"target": json.dumps(known, indent=2, ensure_ascii=False)}
    return {"target": known if isinstance(known, str) else known[0]}


def _target(form: Form, task: Task) -> object:
    if task.type_name == "set":
        return [label for name, label in form.values.items() if name.startswith("label-")]
    if "target" not in form.values:
        raise InvalidInput("give the right answer, or skip this one")
    if task.type_name != "object":
        return form.values["target"]
    try:
        return json.loads(form.values["target"])
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"this is not valid JSON: {error}") from None
