"""The list of jobs, one job's page, and its samples as a spreadsheet."""

import io
import json
from itertools import chain
from typing import Annotated, Any, Literal, get_args

from fastapi import Query, Request, Response

from textual_bayes.api.dashboard.abstentions import streaks
from textual_bayes.api.dashboard.diffs import diff
from textual_bayes.api.dashboard.mistakes import Mistakes
from textual_bayes.api.dashboard.pages import page, page_router
from textual_bayes.api.dashboard.snippets import snippets
from textual_bayes.api.dashboard.status import run_statuses, spend
from textual_bayes.api.dashboard.steps import explain, ratio
from textual_bayes.api.dependencies import Backend, CurrentBackend, IdCursor, Reference
from textual_bayes.api.routes.jobs import StepCursor
from textual_bayes.display.costs import thousand_answers
from textual_bayes.display.verdict import Verdict, verdict
from textual_bayes.files.writing import SHEET_ENCODING, write_rows
from textual_bayes.jobs.review import job_rows
from textual_bayes.sampler.state import DEMONSTRATIONS, Outcome
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.runs import ACTIVE, Status
from textual_bayes.storage.monitoring import alarms_of, name_holders
from textual_bayes.storage.records import StoredJob
from textual_bayes.storage.steps import TRACED_CHAINS

router = page_router()

JOBS_A_PAGE = 50

Shown = Literal["all", "active", "succeeded", "stopped"]
_STATUSES: dict[Shown, tuple[Status, ...]] = {
    "all": (),
    "active": ACTIVE,
    "succeeded": ("succeeded",),
    "stopped": ("failed", "cancelled", "budget_exhausted"),
}
STEPS_A_PAGE = 5
PROMPTS_SHOWN = 10
EVALUATIONS_SHOWN = 5
COSTED_ROWS = 500


@router.get("/")
def list_jobs(
    request: Request, backend: CurrentBackend, show: Shown = "all", cursor: IdCursor = None
) -> Response:
    found = backend.storage.jobs.page(JOBS_A_PAGE, cursor, statuses=_STATUSES[show])
    rows = [(each, spend(each.work)) for each in run_statuses(found.items, backend)]
    return page(
        request,
        "jobs.html",
        rows=rows,
        holders=name_holders(backend.storage.database, [job.name for job in found.items]),
        verdicts=_verdicts(found.items, backend),
        older=found.next,
        show=show,
        filters=list(_STATUSES),
    )


@router.get("/ui/jobs/{job}")
def show_job(
    request: Request,
    job: Reference,
    backend: CurrentBackend,
    chain: Annotated[str, Query(pattern=r"^[0-9]{0,3}$")] = "",
    outcome: Outcome | Literal[""] = "",
    cursor: StepCursor = None,
    again: bool = False,
) -> Response:
    storage = backend.storage
    view = storage.jobs.describe(job)
    stored = storage.jobs.get(view.id)
    evaluations = storage.evaluations.page(EVALUATIONS_SHOWN, owner=view.id)
    holder = name_holders(storage.database, [view.name]).get(view.name or "")
    return page(
        request,
        "job.html",
        job=view,
        stored=stored,
        again=again,
        verdict=_verdicts([view], backend)[view.id],
        status=run_statuses([view], backend)[0],
        spend=spend(view),
        holder=holder,
        evaluations=run_statuses(evaluations.items, backend),
        has_more_evaluations=bool(evaluations.next),
        recalibrations=run_statuses(_pending_calibrations(stored, backend), backend),
        config=json.dumps(view.config, indent=2, ensure_ascii=False),
        **_in_use(request, view, stored, view.name if holder == view.id else None, backend),
        **_sampling(stored, backend, chain, outcome, cursor),
    )


def _verdicts(jobs: list[Job], backend: Backend) -> dict[str, Verdict]:
    """Returns each job's verdict, which takes its feedback and its latest predictions into account."""
    storage, ids = backend.storage, [job.id for job in jobs if job.status == "succeeded"]
    alarms, found = alarms_of(storage.database, ids), streaks(storage, ids, storage.operations.recent())
    return {job.id: verdict(job, alarms.get(job.id), found.get(job.id)) for job in jobs}


def _pending_calibrations(job: StoredJob, backend: Backend) -> list[CalibrationRun]:
    """Returns the latest calibration, and any other that is active, if the job does not use it."""
    found = backend.storage.calibrations.page(EVALUATIONS_SHOWN, owner=job.id).items
    return [run for run in found if not run.current and (run.is_active or run is found[0])]


def _in_use(
    request: Request, view: Job, stored: StoredJob, name: str | None, backend: Backend
) -> dict[str, Any]:
    """Returns what the page shows of a job's answers: their cost, their mistakes and how to ask for one."""
    storage, config = backend.storage, stored.config
    rows = job_rows(stored, storage) if view.status == "succeeded" else []
    answers = storage.answers.behind(stored, limit=COSTED_ROWS) if view.calibration else []
    decider = storage.deciders.behind(view.id, stored.calibration_id) if view.calibration else None
    # Behind a proxy that speaks TLS, the server itself sees plain HTTP.
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
    url, has_keys = f"{scheme}://{request.url.netloc}", bool(backend.settings.all_keys)
    return {
        "has_rows": bool(answers),
        "mistakes": Mistakes(rows, config.task.choices),
        "thousand": thousand_answers(view, [each.usage for each in answers]),
        "snippets": snippets(url, name or view.id, rows, config.is_long, has_keys),
        "members": decider.members if decider else (),
    }


def _sampling(
    job: StoredJob, backend: Backend, chain: str, outcome: Outcome | Literal[""], cursor: str | None
) -> dict[str, Any]:
    """Returns what the page shows of a job's chains."""
    steps, options = backend.storage.steps, job.config.sampler
    is_sampled, is_imported = not job.config.is_prompt_alone, backend.storage.jobs.is_imported(job.id)
    wanted = int(chain) if chain else None, outcome or None
    has_steps = is_sampled and not is_imported
    return {
        "is_sampled": is_sampled,
        "is_imported": is_imported,
        "options": options,
        "traced": min(options.chains, TRACED_CHAINS),
        "shares": steps.shares(job.id, options),
        "prompts_shown": PROMPTS_SHOWN,
        "moves": steps.moves(job.id, options, STEPS_A_PAGE, cursor, *wanted) if has_steps else None,
        "demonstrations_part": DEMONSTRATIONS,
        "filters": {"chain": chain, "outcome": outcome},
        "cursor": cursor,
        "outcomes": get_args(Outcome),
        "diff": diff,
        "explain": explain,
        "ratio": ratio,
    }


@router.get("/ui/jobs/{job}/samples.csv")
def download_samples(job: Reference, backend: CurrentBackend) -> Response:
    stored = backend.storage.jobs.get(job)
    names, sheet = [stage.name for stage in stored.config.stages], io.StringIO()
    shown = ["demonstrations"] if stored.plan and stored.plan.demonstrations else []
    rows = (
        [each.chain, each.step, each.log_likelihood, *(each.prompts[name] for name in names)]
        + [" ".join(map(str, each.demonstrations))] * len(shown)
        for each in backend.storage.steps.all_samples(stored.id, stored.config.sampler.schedule)
    )
    write_rows(sheet, chain([("chain", "step", "log_likelihood", *names, *shown)], rows))
    headers = {"Content-Disposition": f'attachment; filename="{stored.id}.csv"'}
    return Response(sheet.getvalue().encode(SHEET_ENCODING), headers=headers, media_type="text/csv")
