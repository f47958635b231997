"""Routes that answer with a job's ensemble."""

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request

from textual_bayes.api.parameters import CurrentBackend, CurrentPayer
from textual_bayes.logs import add_to_log_context
from textual_bayes.metrics import PREDICTIONS
from textual_bayes.runtime import prediction
from textual_bayes.schemas.replies import Prediction
from textual_bayes.schemas.requests import PredictRequest

router = APIRouter(tags=["predictions"])

PREDICTIONS_AT_ONCE = 100


@router.post("/predict")
async def predict(
    body: PredictRequest, backend: CurrentBackend, payer: CurrentPayer, request: Request
) -> Prediction:
    """Ask under several sampled prompts, and report the commonest answer with its share."""
    # Predictions have threads of their own, so that a slow model cannot hold up the other routes.
    state = request.app.state
    state.predicting = getattr(state, "predicting", None) or CapacityLimiter(PREDICTIONS_AT_ONCE)
    answer = await to_thread.run_sync(
        prediction.predict, body, backend.storage, backend.models, payer, limiter=state.predicting
    )
    add_to_log_context(job_id=answer.job)
    PREDICTIONS.labels("abstained" if answer.abstain else "answered").inc()
    return answer
