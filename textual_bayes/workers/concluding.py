"""The stages that draw a calibration or a report from stored answers. They import SciPy late: it is slow."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from textual_bayes.ensemble.calibration import Calibration
from textual_bayes.evaluation.trials import Answer
from textual_bayes.factuality.calibrating import calibrate_claims
from textual_bayes.factuality.scoring import describe_troubles
from textual_bayes.storage.calibrations import conclude_calibration
from textual_bayes.storage.work import LeaseLost
from textual_bayes.workers.answering import study_key
from textual_bayes.workers.slices import Slice

logger = logging.getLogger(__name__)


def calibrate(slice_: Slice) -> bool:
    result = _calibration(slice_, _answers(slice_))
    return slice_.finish(partial(conclude_calibration, run=slice_.job, result=result))


def report(slice_: Slice) -> bool:
    from textual_bayes.evaluation.factuality import score_claims
    from textual_bayes.evaluation.scoring import score

    config, key, answers = slice_.job.config, study_key(slice_), _answers(slice_)
    if config.is_long:
        return slice_.finish(result=score_claims(key, answers, config.calibration.required_fraction))
    return slice_.finish(
        result=score(key, answers, config.voting.rule, config.calibration.bound, slice_.job.calibration)
    )


def _answers(slice_: Slice) -> list[Answer]:
    """If most rows were turned down, the fault is not the rows'. The work fails, to ask them again."""
    answers = slice_.storage.answers.page(slice_.job.id).items
    refused = [place for place, answer in enumerate(answers) if answer.error]
    if 2 * len(refused) > len(answers):
        error = f"{len(refused):,} of {len(answers):,} questions were refused: {answers[refused[0]].error}"
        slice_.storage.work.reopen_answers(slice_.lease, refused, error)
        logger.warning("Stopped the job: %s", error)
        raise LeaseLost(error)
    return answers


def _calibration(slice_: Slice, answers: Sequence[Answer]) -> Calibration:
    from textual_bayes.ensemble import calibrating

    config = slice_.job.config
    rule, options = config.voting.rule, config.calibration
    if config.is_long:
        served = [answer for answer in answers if answer.error is None]
        models = filter(None, (answer.model for answer in served))
        claims = [answer.claims for answer in served]
        result = calibrate_claims(claims, rule, options.guarantee, models, failed=len(answers) - len(served))
        return replace(result, summary=" ".join([result.summary, *describe_troubles(served)]))
    if answers:
        return calibrating.calibrate(answers, rule, options.bound)
    return calibrating.uncalibrated(len(slice_.examples(held_out=True)), rule, options.bound)
