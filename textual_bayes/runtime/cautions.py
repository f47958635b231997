"""The warnings that go with a prediction: each is a reason to trust it less than its fields suggest."""

from collections.abc import Iterator

from textual_bayes.ensemble.calibration import Calibration
from textual_bayes.ensemble.polling import Poll
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.storage.records import StoredJob


def cautions(job: StoredJob, assembly: Assembly, poll: Poll, rule: Rule) -> Iterator[str]:
    if poll.faults:
        yield f"a call failed: {poll.faults[0]}"
    if poll.ungrouped:
        yield "the judge gave no usable groups, so answers were grouped by spelling"
    if job.alarm:
        yield job.alarm
    if job.calibration:
        yield from _of_calibration(job, job.calibration, rule)
    yield from model_cautions(job, assembly)


def model_cautions(job: StoredJob, assembly: Assembly) -> Iterator[str]:
    model, known = assembly.answering_model(), job.calibration.models if job.calibration else ()
    if model and known and model not in known:
        yield f"calibrated for {', '.join(known)}, but {model} answered: recalibrate the job"
    if job.config.answer_model.is_local and job.plan:
        fitted, current = job.plan.surrogate, assembly.surrogate().info()
        if fitted.fingerprint != current.fingerprint:
            yield f"the prompts were sampled for {fitted.model}, but another model answered: {current.model}"


def _of_calibration(job: StoredJob, calibration: Calibration, rule: Rule) -> Iterator[str]:
    asked_for = job.config.calibration.max_error or job.config.calibration.fraction
    too_few = calibration.rows < calibration.rows_needed
    if (too_few and asked_for) or (calibration.bound and calibration.threshold is None):
        yield calibration.summary
    if calibration.calibrated and calibration.rule != rule:
        yield "not calibrated, because `samples` changes the rule that the calibration was made under"
