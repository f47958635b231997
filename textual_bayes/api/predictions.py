"""Routes that answer with a job's ensemble."""

from fastapi import APIRouter

from textual_bayes.api.backend import CurrentBackend
from textual_bayes.runtime import prediction
from textual_bayes.schemas.replies import Prediction
from textual_bayes.schemas.requests import PredictRequest

router = APIRouter(tags=["predictions"])


@router.post("/predict")
def predict(request: PredictRequest, backend: CurrentBackend) -> Prediction:
    """Ask under several sampled prompts, and report the commonest answer with its share."""
    return prediction.predict(request, backend.storage, backend.models)
