"""The check that a job's feedback may stand for its traffic, which a recalibration and a refit share."""

from textual_bayes.calibration.selection import describe_bias
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob


def feedback_bias(job: StoredJob, storage: Storage, audit_only: bool = False) -> str | None:
    """Returns what shows that the feedback was picked, if anything does.

    An audit is a random sample of what the job was asked, but somebody may have picked what to ask it.
    """
    for calibration_id, strata in storage.predictions.strata(job, audit_only).items():
        served = job.calibration if calibration_id == job.calibration_id else None
        if bias := describe_bias(strata, served.coverage if served else None):
            return bias
    return None
