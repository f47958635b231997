"""Routes for labellings, which answer any number of rows on the workers."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from textual_bayes.api.dependencies import CurrentBackend, CurrentPayer, IdCursor, Limit, RunId
from textual_bayes.api.routes.runs import add_control_routes, announce
from textual_bayes.jobs.labelling.submit import checked_rows, draft_labelling, open_labelling
from textual_bayes.schemas.examples import Text
from textual_bayes.schemas.labellings import MOST_ROWS, Labelling, LabellingRequest, RowLabel, RowsRequest
from textual_bayes.schemas.runs import Estimate, Page

router = APIRouter(tags=["labellings"])


@router.post("/labellings", status_code=202)
def create_labelling(
    request: LabellingRequest, backend: CurrentBackend, payer: CurrentPayer, response: Response
) -> Labelling:
    """Open a labelling, or find the earlier one with this `digest`. Then send the rows after `received`."""
    id = open_labelling(request, backend.storage, backend.models, payer)
    return announce(backend.storage.labellings, id, backend, response)


@router.post("/labellings/estimate")
def estimate_labelling(request: LabellingRequest, backend: CurrentBackend, payer: CurrentPayer) -> Estimate:
    """Check a labelling, and estimate its hosted calls. Nothing is stored or spent."""
    estimate = draft_labelling(request, backend.storage, backend.models, payer).estimate
    assert estimate is not None
    return estimate


@router.get("/labellings")
def list_labellings(
    backend: CurrentBackend,
    job: Annotated[Text | None, Query(description="Only those of this job")] = None,
    limit: Limit = 100,
    cursor: IdCursor = None,
) -> Page[Labelling]:
    """List the labellings, newest first."""
    owner = None if job is None else backend.storage.jobs.get(job).id
    return backend.storage.labellings.page(limit, cursor, owner)


@router.post("/labellings/{id}/rows")
def add_labelling_rows(id: RunId, request: RowsRequest, backend: CurrentBackend) -> Labelling:
    """Add the next page of rows. Sending a page twice does no harm."""
    store = backend.storage.labellings
    store.add_rows(id, checked_rows(request))
    backend.broker.wake_job(id)
    return store.describe(id)


@router.get("/labellings/{id}/rows")
def list_labelled_rows(
    id: RunId,
    backend: CurrentBackend,
    limit: Limit = 100,
    cursor: Annotated[int, Query(ge=0, le=MOST_ROWS)] = 0,
) -> Page[RowLabel]:
    """List the rows that have been labelled so far, in order."""
    store = backend.storage.labellings
    return store.labels(store.get(id).id, limit, cursor)


add_control_routes(router, "labelling", Labelling, lambda storage: storage.labellings)
