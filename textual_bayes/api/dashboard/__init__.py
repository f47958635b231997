"""The dashboard: pages that the server renders, and one small script that keeps them fresh."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from textual_bayes.api.dashboard import (
    actions,
    comparisons,
    images,
    jobs,
    labelling,
    login,
    operations,
    playground,
    refit,
    review,
    uploads,
)
from textual_bayes.web.access import STATIC

_ABOUT_A_JOB = (jobs, labelling, review, refit, comparisons, actions)


def install_dashboard(app: FastAPI) -> None:
    app.state.has_logged_out = lambda session_id: login.has_logged_out(app.state.backend, session_id)
    app.mount(STATIC, StaticFiles(packages=[(__name__, "static")]))
    for module in (*_ABOUT_A_JOB, uploads, images, playground, operations, login):
        app.include_router(module.router, include_in_schema=False)
