"""The operations page: what is wrong, and then the figures behind it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from textual_bayes.api.dashboard import problems
from textual_bayes.api.dashboard.abstentions import streaks
from textual_bayes.api.dashboard.forms import PostedForm
from textual_bayes.api.dashboard.pages import page, page_router, see_other
from textual_bayes.api.dashboard.problems import STOPPED_SECONDS, Outcomes, outcomes_of, page_of
from textual_bayes.api.dashboard.status import run_statuses
from textual_bayes.api.dependencies import Backend, CurrentBackend
from textual_bayes.api.routes.spending import list_balances
from textual_bayes.common.text import storable
from textual_bayes.errors import NotFound
from textual_bayes.schemas.predictions import LiveReport
from textual_bayes.schemas.runs import ACTIVE
from textual_bayes.storage.jobs import ServedJob
from textual_bayes.storage.monitoring import KEPT_MINUTES, WINDOW_MINUTES, jobs_in_trouble, overview
from textual_bayes.web.access import OPERATIONS

router = page_router()

WORK_SHOWN = 50
JOBS_A_PAGE = 10
JOBS_SEARCHED = 1000

Window = Literal["hour", "day", "week"]
WINDOWS: dict[Window, tuple[int, int]] = {
    "hour": (WINDOW_MINUTES, 1),
    "day": (24 * 60, 30),
    "week": (KEPT_MINUTES, 180),
}
"""The minutes that each window covers, and the minutes to a bar of its chart."""


@router.get(OPERATIONS)
def operations(
    request: Request,
    backend: CurrentBackend,
    window: Window = "hour",
    skip: Annotated[int, Query(ge=0, le=JOBS_SEARCHED)] = 0,
) -> Response:
    faults = backend.service_prober.faults()
    if not (backend.settings.surrogate_url or backend.settings.vllm_url or backend.uses_surrogate):
        del faults["surrogate"]  # Nothing was checked, so "ok" would mislead.
    shown: dict[str, Any] = {"faults": faults, "window": window, "windows": list(WINDOWS)}
    if faults["database"]:  # Everything else on the page comes from it.
        return page(request, "operations.html", problems=list(problems.unready(faults)), totals=None, **shown)
    backend.report_activity()
    storage = backend.storage
    workers, latest = storage.operations.workers(), storage.operations.recent()
    recent = latest if window == "hour" else storage.operations.recent(*WINDOWS[window])
    active = [each for store in storage.runs for each in store.page(WORK_SHOWN, statuses=ACTIVE).items]
    work, jobs = run_statuses(active, backend), storage.jobs.answering(JOBS_SEARCHED)
    traffic, balances = outcomes_of(recent, "prediction"), list_balances(backend).items
    troubled = jobs_in_trouble(storage.database)
    alarmed = {job.id for job in troubled if job.alarm}
    listed = _by_urgency(jobs, traffic, alarmed)
    abstaining = streaks(storage, outcomes_of(latest, "prediction"), latest)
    return page(
        request,
        "operations.html",
        problems=[
            *problems.unready(faults),
            *problems.of_workers(workers, work),
            *problems.of_traffic(latest, jobs, troubled, abstaining),
            *problems.of_jobs(troubled),
            *problems.of_stopped_runs(storage),
            *problems.of_caps(balances),
        ],
        balances=balances,
        workers=workers,
        totals=overview(storage.database),
        work=work,
        page_of=page_of,
        servers=outcomes_of(recent, "call"),
        predictions=sum(each.all.number for each in traffic.values()),
        served=list(_served(backend, listed[skip : skip + JOBS_A_PAGE], traffic)),
        alarmed=alarmed,
        paging={"skip": skip, "size": JOBS_A_PAGE, "total": len(listed)},
        minute=int(time.time() // 60),
        **shown,
    )


def _by_urgency(
    jobs: Sequence[ServedJob], traffic: dict[str, Outcomes], alarmed: set[str]
) -> list[ServedJob]:
    """Returns the jobs to list: first those with a broken bound, and then the busiest."""
    listed = [job for job in jobs if job.name or job.id in alarmed or job.id in traffic]
    return sorted(
        listed, key=lambda job: (job.id not in alarmed, -traffic.get(job.id, Outcomes()).all.number)
    )


def _served(
    backend: Backend, jobs: Sequence[ServedJob], traffic: dict[str, Outcomes]
) -> Iterator[tuple[ServedJob, Outcomes, LiveReport]]:
    from textual_bayes.serving.feedback import live_report  # SciPy takes a second to import.

    for job in jobs:
        with suppress(NotFound):
            yield job, traffic.get(job.id, Outcomes()), live_report(job.id, backend.storage)


@router.post(f"{OPERATIONS}/dismiss")
def dismiss(form: PostedForm, backend: CurrentBackend) -> Response:
    """Takes a problem off the page. A worker that is alive after all is listed again at its next beat."""
    kind, _, subject = storable(form.values.get("problem", "")[:200]).partition(" ")
    if kind == "worker":
        backend.storage.operations.sign_off(subject)
    elif kind == "run":
        backend.storage.operations.dismiss(f"run {subject}", STOPPED_SECONDS)
    return see_other(OPERATIONS)
