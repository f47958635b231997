"""Waking the workers for a job or a study that is new, or resumed."""

from fastapi import Response

from textual_bayes.api.backend import Backend
from textual_bayes.logs import add_to_log_context
from textual_bayes.runtime.caps import check_models
from textual_bayes.schemas.requests import ResumeRequest
from textual_bayes.storage.background import BackgroundStore, V
from textual_bayes.storage.records import Payer


def announce(store: BackgroundStore[V], id: str, backend: Backend, response: Response) -> V:
    add_to_log_context(job_id=id)
    view = store.describe(id)
    backend.broker.wake_job(id)
    response.headers["Location"] = f"/{store.kind}s/{id}"
    return view


def resume(
    store: BackgroundStore[V], id: str, request: ResumeRequest | None, backend: Backend, payer: Payer | None
) -> V:
    config = store.get(id).config
    budget = request.budget if request and request.budget else config.budget
    idle = "critic" if store.kind == "calibration" else ""
    check_models(backend.models, config.model_copy(update={"budget": budget}), payer, without=idle)
    store.resume(id, budget, payer)
    view = store.describe(id)
    backend.broker.wake_job(id, again=True)
    return view
