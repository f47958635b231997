"""Routes that answer with a job's ensemble, and that learn how the answers turned out."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, Request

from textual_bayes.api.backend import Backend
from textual_bayes.api.parameters import CurrentBackend, CurrentPayer, Reference
from textual_bayes.logs import add_to_log_context
from textual_bayes.runtime.prediction import Predictor
from textual_bayes.schemas.predictions import (
    Asking,
    Batch,
    BatchRequest,
    Feedback,
    FeedbackRequest,
    LiveReport,
    Prediction,
    PredictRequest,
    ScoreAnswerRequest,
)
from textual_bayes.storage.records import Payer

T = TypeVar("T")

router = APIRouter(tags=["predictions"])

PREDICTIONS_AT_ONCE = 100


class Desk:
    """Runs what waits on models in threads of its own, so that it cannot hold up the other routes."""

    def __init__(self, backend: Backend, payer: Payer | None, limiter: CapacityLimiter) -> None:
        self._backend, self._payer, self._limiter = backend, payer, limiter

    async def ask(self, asking: Asking, work: Callable[[Predictor], T]) -> T:
        backend = self._backend
        keep_days = backend.settings.prediction_days if backend.settings.store_predictions else None
        predictor = Predictor(asking, backend.storage, backend.models, self._payer, keep_days)
        result = await self.run(lambda: work(predictor))
        add_to_log_context(job_id=predictor.job.id)
        return result

    async def run(self, work: Callable[[], T]) -> T:
        return await to_thread.run_sync(work, limiter=self._limiter)


async def _desk(backend: CurrentBackend, payer: CurrentPayer, request: Request) -> Desk:
    state = request.app.state
    state.predicting = getattr(state, "predicting", None) or CapacityLimiter(PREDICTIONS_AT_ONCE)
    return Desk(backend, payer, state.predicting)


CurrentDesk = Annotated[Desk, Depends(_desk)]


@router.post("/predict")
async def predict(body: PredictRequest, desk: CurrentDesk) -> Prediction:
    """Ask under several sampled prompts, and report the commonest answer with its confidence."""
    return await desk.ask(body, lambda predictor: predictor.predict(body.question))


@router.post("/predict/batch")
async def predict_batch(body: BatchRequest, desk: CurrentDesk) -> Batch:
    """A prediction for each input. One that fails gives an `error` in its place."""
    questions = [each.question for each in body.inputs]
    return Batch(items=await desk.ask(body, lambda predictor: predictor.predict_all(questions)))


@router.post("/score")
async def score(body: ScoreAnswerRequest, desk: CurrentDesk) -> Prediction:
    """How far the ensemble supports an answer that the caller already has."""
    return await desk.ask(body, lambda predictor: predictor.score(body.question, body.answer))


@router.post("/feedback")
async def feedback(
    body: FeedbackRequest, desk: CurrentDesk, backend: CurrentBackend, payer: CurrentPayer
) -> Feedback:
    """Report the right answer to an earlier prediction. A second report replaces the first."""

    def take() -> Feedback:
        from textual_bayes.runtime.feedback import take_feedback  # SciPy takes a second to import.

        return take_feedback(body, backend.storage, backend.models, payer)

    return await desk.run(take)


@router.get("/jobs/{job}/live")
def live(job: Reference, backend: CurrentBackend) -> LiveReport:
    """Accuracy and calibration in service, from feedback."""
    from textual_bayes.runtime.feedback import live_report

    return live_report(job, backend.storage)
