"""A job's own rows, each with the answer of a fit that did not see it, and the labels that look wrong."""

from collections.abc import Sequence

from textual_bayes.calibration.attempts import Attempt, CheckedRow
from textual_bayes.calibration.decider import Calibration, decide
from textual_bayes.jobs.rows import current_rows
from textual_bayes.schemas.review import LabelledRow, as_target
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.definition import Example

SUSPECT = 0.5
"""The chance of a wrong label above which a row is suspect."""


def job_rows(job: StoredJob, storage: Storage) -> list[LabelledRow]:
    """Returns the job's rows in order, as the calibration that it serves has them."""
    examples, task = current_rows(job, storage), job.config.task
    # A certify row is never suspect: correcting only the labels that the job disputes would void the bound.
    checked = {each.row: each for each in checked_rows(job, storage)} | _certifying(job, storage, examples)
    rows = []
    for example in sorted(examples, key=lambda each: each.row):
        own = checked.get(example.row, CheckedRow(example.row))
        is_suspect = (own.suspicion or 0) > SUSPECT
        row = LabelledRow(
            row=example.row,
            input=example.question.input,
            context=example.question.context,
            target=as_target(example.targets, task),
            role=example.role,
            suspect=is_suspect,
            suspicion=own.suspicion,
            suggestion=own.suggestion if is_suspect else None,
        )
        if own.attempt and not own.attempt.error and job.calibration and not job.config.is_long:
            _add_answer(row, own.attempt.as_served(job.calibration), job.calibration)
        rows.append(row)
    return rows


def checked_rows(job: StoredJob, storage: Storage) -> tuple[CheckedRow, ...]:
    """Returns what cross-validation made of the rows that the job's served decider was learned from."""
    if not (job.calibration and job.calibration.committee):
        return ()
    stored = storage.deciders.get(job.calibration_id or job.id) or storage.deciders.get(job.id)
    return (stored and stored.checked_rows) or ()


def _add_answer(row: LabelledRow, attempt: Attempt, calibration: Calibration) -> None:
    decision = decide(calibration, attempt.evidence(calibration.rule))
    row.answer, row.correct = decision.answer, attempt.correct
    row.confidence, row.abstain = decision.confidence, decision.abstain


def _certifying(job: StoredJob, storage: Storage, examples: Sequence[Example]) -> dict[int, CheckedRow]:
    """Returns the answers to the certify rows. A recalibration may have numbered those rows otherwise."""
    asked = storage.calibrations.examples(job.calibration_id, "certify") if job.calibration_id else []
    certify = [example for example in examples if example.role == "certify"]
    answers = {answer.row: answer for answer in storage.answers.behind(job)}
    return {
        example.row: CheckedRow(example.row, answers.get(own.row))
        for example, own in zip(certify, asked or certify, strict=True)
    }
