"""What the operations page counts as wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textual_bayes.api.dashboard.labels import in_form_words
from textual_bayes.api.dashboard.status import RunStatus
from textual_bayes.common.telemetry import Tally
from textual_bayes.common.text import shorten
from textual_bayes.display import formatting
from textual_bayes.display.verdict import Streak
from textual_bayes.schemas.spending import Balance
from textual_bayes.storage import Storage
from textual_bayes.storage.jobs import ServedJob
from textual_bayes.storage.monitoring import Activity, Watched, WorkerStatus, stopped_runs

LATELY_MINUTES = 5
WORRYING_SHARE = 0.1
"""The failure rate of recent calls or predictions from which the page reports a problem."""
SPENT_SHARE = 0.9
STOPPED_SECONDS = 86_400
STOPPED_SEARCHED = 200
STOPPED_SHOWN = 5


class Problem(NamedTuple):
    text: str
    link: str | None = None
    key: str | None = None
    """What dismisses it. A problem that ends when its cause does has none."""


@dataclass
class Outcomes:
    """These are the tallies of one model server's calls, or of one job's predictions."""

    by_outcome: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    erred_minutes_ago: int | None = None

    @property
    def all(self) -> Tally:
        return sum(self.by_outcome.values(), Tally())

    def share(self, outcome: str) -> float | None:
        return self.by_outcome[outcome].number / self.all.number if self.all.number else None


def outcomes_of(activity: Sequence[Activity], kind: str) -> dict[str, Outcomes]:
    """Returns the outcomes of one kind of event, by model server or by job."""
    totals: defaultdict[str, Outcomes] = defaultdict(Outcomes)
    for each in activity:
        if each.event.kind == kind:
            own = totals[each.event.subject]
            own.by_outcome[each.event.outcome] += each.tally
            own.erred_minutes_ago = each.minutes_ago if each.tally.detail else own.erred_minutes_ago
    return dict(sorted(totals.items()))


def page_of(run_id: str, owner: str | None) -> str:
    """Returns the address of the page that shows a run of any kind."""
    folder = {"eval": "evaluations", "lab": "labellings"}.get(run_id.partition("_")[0])
    return f"/ui/{folder}/{run_id}" if folder else f"/ui/jobs/{owner or run_id}"


def unready(faults: dict[str, str | None]) -> Iterator[Problem]:
    return (Problem(f"The {name} is not ready: {fault}") for name, fault in faults.items() if fault)


def of_workers(workers: Sequence[WorkerStatus], work: Sequence[RunStatus[Any]]) -> Iterator[Problem]:
    if not any(worker.is_alive for worker in workers):
        yield Problem("No worker is running, so no job can make progress.")
    for worker in workers:
        if not worker.is_alive:
            beat, silence = worker.heartbeat, formatting.duration(worker.silence)
            text = f"Worker {beat.pid} on {beat.host} has been silent for {silence}."
            yield Problem(text, key=f"worker {beat.id}")
    if stalled := sum(each.stall is not None for each in work):
        yield Problem(f"Stalled: {stalled:,} of {len(work):,} active runs.")


def of_traffic(
    hour: Sequence[Activity],
    jobs: Sequence[ServedJob],
    troubled: Sequence[Watched],
    streaks: Mapping[str, Streak],
) -> Iterator[Problem]:
    # A process reports an outage every few seconds while it lasts, and a report is kept by its minute.
    for outcomes in outcomes_of([each for each in hour if each.minutes_ago <= 1], "outage").values():
        yield Problem(f"In the last two minutes, {outcomes.all.detail}")
    lately = [each for each in hour if each.minutes_ago < LATELY_MINUTES]
    names = {job.id: job.name or job.id for job in jobs}
    for kind, failure, noun in (("call", "error", "calls to"), ("prediction", "failed", "predictions of")):
        for subject, outcomes in outcomes_of(lately, kind).items():
            if (share := outcomes.share(failure) or 0) >= WORRYING_SHARE:
                name = names.get(subject, subject)
                yield Problem(
                    f"{share:.0%} of the {noun} {name} failed in the last {LATELY_MINUTES} minutes."
                )
    told = {job.id for job in troubled if job.answers_nothing}
    for job_id, streak in streaks.items():
        if job_id in names and job_id not in told:
            yield Problem(f"The job {names[job_id]} {streak}.", f"/ui/jobs/{job_id}")


def of_jobs(troubled: Sequence[Watched]) -> Iterator[Problem]:
    for job in troubled:
        if job.answers_nothing:
            yield Problem(f"The live job {job.name} abstains on everything.", f"/ui/jobs/{job.id}")
        if job.alarm:
            yield Problem(f"For {job.name or job.id}, {job.alarm}.", f"/ui/jobs/{job.id}")


def of_stopped_runs(storage: Storage) -> Iterator[Problem]:
    # A run that is resumed and stops again has another key, and so is reported again.
    stopped = stopped_runs(storage.database, STOPPED_SECONDS, STOPPED_SEARCHED)
    runs = {f"run {run.id} {run.finished_at}": run for run in stopped}
    dismissed = storage.operations.dismissed(runs)
    keys = [key for key in runs if key not in dismissed]
    for key in keys[:STOPPED_SHOWN]:
        run = runs[key]
        cause, ago = in_form_words(shorten(run.error or "", 300)), formatting.duration(run.seconds_ago)
        text = f"The {run.kind} {run.name or run.id} stopped {ago} ago: {cause}"
        yield Problem(text, page_of(run.id, run.owner), key)
    if more := len(keys[STOPPED_SHOWN:]):
        yield Problem(f"{formatting.count(more, 'more run')} stopped in the last day.", "/?show=stopped")


def of_caps(balances: Sequence[Balance]) -> Iterator[Problem]:
    for each in balances:
        if each.usd >= SPENT_SHARE * each.daily_usd > 0:
            share = each.usd / each.daily_usd
            yield Problem(f"The {each.kind} {each.name!r} has spent {share:.0%} of today's cap.")
