"""Calibrating a job from claims that are already scored and labelled."""

from dataclasses import replace

from textual_bayes.ensemble.attempts import Claim
from textual_bayes.errors import InvalidInput
from textual_bayes.factuality.calibrating import calibrate_claims
from textual_bayes.runtime import rows
from textual_bayes.runtime.claims import giving_long_answers
from textual_bayes.runtime.studies import leak_warnings
from textual_bayes.schemas.claims import CalibrateClaimsRequest
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.task import Example, Question


def calibrate_from_labels(job: StoredJob, request: CalibrateClaimsRequest, storage: Storage) -> str:
    """Store the calibration, and return its id."""
    rule = giving_long_answers(job).config.voting.rule
    for index, answer in enumerate(request.answers):
        if any(abs(claim.score) > rule.samples for claim in answer.claims):
            raise InvalidInput(
                f"answers[{index}] has a score beyond ±{rule.samples}, so this job did not give it: "
                "a threshold holds only for the scores of its own job"
            )
    named = [
        Example(index, Question(answer.input, answer.context or None), ())
        for index, answer in enumerate(request.answers)
        if answer.input
    ]
    fresh = {example.row for example in rows.unseen(named, storage.jobs.examples(job.id))}
    usable = [answer for index, answer in enumerate(request.answers) if index in fresh or not answer.input]
    warnings = leak_warnings(job, storage, len(request.answers) - len(usable))
    if not usable:
        raise InvalidInput("answers: the chains saw every one of these questions, so none can calibrate")

    given = request.model_dump(include={"alpha", "required_fraction"}, exclude_none=True)
    result = calibrate_claims(
        [[Claim(claim.text, claim.score, claim.correct) for claim in answer.claims] for answer in usable],
        rule,
        replace(job.calibration_options.guarantee, **given, labelled_by=request.labelled_by),
        models=filter(None, (answer.model for answer in usable)),
    )
    return storage.calibrations.add(job, result, request.promote, warnings)
