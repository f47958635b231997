"""The dashboard's charts. Each is a request of its own, so that no page waits for one."""

from collections import Counter
from typing import Annotated, Literal

from fastapi import Path, Response

from textual_bayes.api.dashboard.operations import WINDOWS, Window
from textual_bayes.api.dashboard.pages import page_router
from textual_bayes.api.dependencies import CurrentBackend, JobId, Reference
from textual_bayes.api.routes.evaluations import SVG
from textual_bayes.errors import NotFound

router = page_router()

_TRACES = {"log_likelihood": "Log-likelihood", "length": "Length in tokens"}


@router.get("/ui/jobs/{job}/traces/{measure}.svg")
def trace(
    job: Reference, measure: Literal["log_likelihood", "length"], backend: CurrentBackend, dark: bool = False
) -> Response:
    from textual_bayes.display.charts import draw_traces

    stored = backend.storage.jobs.get(job)
    chains = {
        chain: [(point.step, getattr(point, measure)) for point in points]
        for chain, points in backend.storage.steps.traces(stored.id, stored.config.sampler).items()
    }
    return _image(draw_traces(chains, _TRACES[measure], stored.config.sampler.warmup, dark))


@router.get("/ui/jobs/{job}/calibration/{chart}.svg")
def calibration(
    job: Reference, chart: Literal["curve", "risk"], backend: CurrentBackend, dark: bool = False
) -> Response:
    from textual_bayes.display.charts import draw_curve, draw_risk

    stored = backend.storage.jobs.get(job)
    if stored.calibration is None:
        raise NotFound(f"job {stored.id} has no calibration yet")
    attempts = backend.storage.answers.behind(stored)
    return _image((draw_curve if chart == "curve" else draw_risk)(stored.calibration, attempts, dark))


@router.get("/ui/evaluations/{id}/{panel}.svg")
def comparison(
    id: JobId, panel: Annotated[int, Path(ge=0)], backend: CurrentBackend, dark: bool = False
) -> Response:
    from textual_bayes.display.charts import draw_panel, panels

    report = backend.storage.evaluations.describe(id).report
    if report is None or panel >= len(panels(report)):
        raise NotFound(f"evaluation {id} has no such chart")
    return _image(draw_panel(panels(report)[panel], dark))


@router.get("/ui/traffic/{window}.svg")
def traffic(window: Window, backend: CurrentBackend, dark: bool = False) -> Response:
    from textual_bayes.display.charts import draw_traffic

    counts, (minutes, step) = Counter[tuple[str, int]](), WINDOWS[window]
    for each in backend.storage.operations.recent(minutes, step):
        if each.event.kind == "prediction":
            counts[each.event.outcome, each.minutes_ago // step] += each.tally.number
    return _image(draw_traffic(counts, minutes, step, dark))


def _image(svg: bytes) -> Response:
    # A page puts a version in each chart's address, so a refresh draws only those that have changed.
    return Response(svg, headers={"Cache-Control": "private, max-age=60"}, media_type=SVG)
