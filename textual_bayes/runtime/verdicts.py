"""What a poll amounts to under a calibration: the confidence, and whether to act on the answer."""

from textual_bayes.ensemble.calibration import Calibration
from textual_bayes.ensemble.polling import Poll
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.ensemble.voting import Group
from textual_bayes.runtime.metering import Meter
from textual_bayes.schemas.predictions import AnswerCounts, Prediction
from textual_bayes.storage.drafts import new_id


def to_prediction(
    job_id: str,
    poll: Poll,
    rule: Rule,
    calibration: Calibration | None,
    meter: Meter,
    warnings: list[str],
    group: Group | None = None,
) -> Prediction:
    """Of the leading group, unless another is given."""
    groups = poll.groups
    group = group or poll.leader
    agreement, leads = group.share if group else 0.0, group == poll.leader
    # The calibration saw the leading answers of whole polls under one rule, and speaks only of those.
    applies = calibration is not None and calibration.rule == rule and leads and not poll.faults
    curve = calibration.curve if calibration and applies else None
    doubted = calibration is not None and calibration.abstains(agreement)
    return Prediction(
        id=new_id("pred"),
        job=job_id,
        answer=group.answer if group else None,
        confidence=curve(agreement) if curve and group else agreement,
        calibrated=curve is not None,
        agreement=agreement,
        abstain=not (group and leads) or doubted or len(poll.failures) > len(poll.replies),
        bound=calibration.bound if calibration and curve else None,
        alternatives=[other for other in groups if other != group],
        uncertainty=poll.uncertainty,
        samples=AnswerCounts(
            used=len(poll.replies),
            failed=len(poll.failures),
            unreadable=sum(reply.answer is None for reply in poll.replies),
        ),
        warnings=warnings,
        usage=meter.take(),
        parameters=meter.parameters,
    )
