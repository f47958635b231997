"""The application: its routes, and the keys that guard them."""

from fastapi import FastAPI

from textual_bayes.api.dashboard import install_dashboard
from textual_bayes.api.dependencies import Backend
from textual_bayes.api.metrics import ServiceCollector
from textual_bayes.api.routes import (
    calibrations,
    claims,
    evaluations,
    events,
    jobs,
    labellings,
    openai,
    predictions,
    refits,
    review,
    spending,
)
from textual_bayes.web.app import create_base_app

ROUTES = (
    jobs,
    events,
    predictions,
    claims,
    openai,
    labellings,
    review,
    refits,
    calibrations,
    evaluations,
    spending,
)
PREDICT_PATHS = (
    "/predict",
    "/predict/batch",
    "/score",
    "/claims/split",
    "/claims/score",
    "/claims/filter",
    "/v1/*",
)


def create_app(backend: Backend) -> FastAPI:
    app = create_base_app(
        "Textual Bayes",
        backend.settings.all_keys,
        backend.checks,
        collector=ServiceCollector(backend.storage),
        predict_paths=PREDICT_PATHS,
        requests_per_minute=backend.settings.requests_per_minute,
        has_pages=True,
    )
    app.state.backend = backend
    for module in ROUTES:
        app.include_router(module.router)
    install_dashboard(app)
    return app
