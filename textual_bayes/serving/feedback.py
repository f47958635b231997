"""Learning how served predictions turned out, and whether the calibration still holds."""

import logging
from collections.abc import Sequence

import numpy as np

from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.common.concurrency import in_thread
from textual_bayes.common.seeds import Key
from textual_bayes.evaluation import metrics
from textual_bayes.evaluation.metrics import Bootstrap
from textual_bayes.schemas.examples import check_targets
from textual_bayes.schemas.predictions import Feedback, FeedbackRequest, LiveReport
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.connections import Models
from textual_bayes.storage import Storage
from textual_bayes.storage.predictions import Labelled
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Example

logger = logging.getLogger(__name__)

WINDOW = 1000
"""How many of the latest labelled predictions are looked at. Older ones would hide a drift."""


async def take_feedback(request: FeedbackRequest, storage: Storage, models: Models) -> Feedback:
    """Grades a stored prediction, and raises or clears its job's alarm."""
    prediction = await in_thread(storage.predictions.get, request.prediction)
    job = await in_thread(storage.jobs.get, prediction.job_id)
    example = Example(1, prediction.question, check_targets(request.target, job.config.task, "target"))
    pollster = Assembly(job.config, models).pollster()
    correct = await pollster.grade(Key((request.prediction,)), prediction.answer, example)
    await in_thread(storage.predictions.label, request.prediction, example.targets, correct)
    alarm = await in_thread(update_alarm, job, storage)
    answer_type = pollster.task.answer_type
    fields = (
        answer_type.compare(prediction.answer, example.targets[0])
        if isinstance(answer_type, Structured) and prediction.answer is not None
        else None
    )
    return Feedback(
        prediction=request.prediction,
        job=job.id,
        correct=correct,
        warnings=[alarm] if alarm else [],
        fields=fields,
    )


def live_report(reference: str, storage: Storage) -> LiveReport:
    from textual_bayes.evaluation.scoring import reliability  # SciPy takes a second to import.

    job = storage.jobs.get_succeeded(reference, "be watched")
    audited, labelled = storage.predictions.audited(job, WINDOW), storage.predictions.labelled(job, WINDOW)
    made, abstained = storage.predictions.count(job)
    alarm = _alarm(job, audited) or _alarm(job, labelled)
    # Reviewed abstentions are the hardest inputs, and would make the job look worse than it is.
    is_audited = len(audited) >= FEWEST_ROWS
    rows = audited if is_audited else labelled
    report = LiveReport(
        job=job.id,
        predictions=made,
        abstained=abstained,
        labelled=len(rows),
        accuracy=None,
        reliability=None,
        answered=len(_promised(rows)),
        answered_error=None,
        audited=is_audited,
        warnings=[alarm] if alarm else [],
    )
    if rows:
        confidence, calibrated, abstain, bounded, correct = np.array(rows, dtype=float).T
        bootstrap, promised = Bootstrap(len(rows), seed=0), bounded * (1 - abstain)
        report.accuracy = metrics.share(correct, np.ones(len(rows)))
        report.answered_error = metrics.share(1 - correct, promised)
        # Raw agreement is judged only where it is all that was served.
        judged = calibrated if calibrated.any() else np.ones(len(rows))
        report.reliability = reliability(confidence, correct, judged, bootstrap)
    return report


def _promised(rows: Sequence[Labelled]) -> list[Labelled]:
    """Returns the predictions that were answered under a bound."""
    return [row for row in rows if row.bounded and not row.abstain]


def update_alarm(job: StoredJob, storage: Storage) -> str | None:
    """Stores and returns what the feedback on the job's current calibration warns of."""
    store = storage.predictions
    # The audit is tested by itself first, so that no amount of other feedback can hide what it shows.
    alarm = _alarm(job, store.audited(job, WINDOW)) or _alarm(job, store.labelled(job, WINDOW))
    if alarm != job.alarm:
        storage.predictions.set_alarm(job, alarm)
    if alarm and not job.alarm:
        logger.warning("For job %s, %s", job.id, alarm)
    return alarm


def _alarm(job: StoredJob, rows: Sequence[Labelled]) -> str | None:
    from textual_bayes.calibration.bound import describe_breach

    bound, answered = job.calibration.bound if job.calibration else None, _promised(rows)
    return describe_breach(sum(not row.correct for row in answered), len(answered), bound) if bound else None
