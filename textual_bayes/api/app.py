"""The application: its routes, and the keys that guard them."""

from fastapi import FastAPI

from textual_bayes.api import jobs, predictions
from textual_bayes.api.backend import Backend
from textual_bayes.web.app import create_base_app

PREDICT_PATHS = ("/predict",)


def create_app(backend: Backend) -> FastAPI:
    keys = [key.get_secret_value() for key in backend.settings.api_keys]
    predict_keys = [key.get_secret_value() for key in backend.settings.predict_keys]
    app = create_base_app("Textual Bayes", keys, predict_keys, PREDICT_PATHS)
    app.state.backend = backend
    app.include_router(jobs.router)
    app.include_router(predictions.router)
    return app
