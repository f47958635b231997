"""Answering a question with a job's sampled prompts."""

import secrets

from textual_bayes.ensemble.systems import Run
from textual_bayes.ensemble.voting import spread, tally
from textual_bayes.errors import InvalidInput, ModelError, ModelRefused
from textual_bayes.keys import Key
from textual_bayes.models import Models
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.runtime.caps import payer_accounts
from textual_bayes.runtime.metering import Meter
from textual_bayes.schemas.replies import AnswerCounts, Prediction
from textual_bayes.schemas.requests import PredictRequest
from textual_bayes.storage import Storage
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import Question

ANSWERS = 10


def predict(
    request: PredictRequest, storage: Storage, models: Models, payer: Payer | None = None
) -> Prediction:
    job = storage.jobs.get_succeeded(request.job, "answer")
    assembly = Assembly(job.config, models, Meter(storage.spending, payer_accounts(payer)))
    key = Key(("predict", secrets.randbits(63) if request.seed is None else request.seed))
    question = Question(request.input, request.context)
    ensemble = _ensemble(job, storage, request.samples or ANSWERS)

    results = assembly.system().run(
        [Run(key.fold(index), prompts, question) for index, prompts in enumerate(ensemble)]
    )
    replies = [result for result in results if not isinstance(result, ModelError)]
    failures = [result for result in results if isinstance(result, ModelError)]
    if not replies:
        raise _blame(failures[0], job)

    groups = tally(replies, job.config.task)
    agreement = groups[0].share if groups else 0.0
    return Prediction(
        id=f"pred_{secrets.token_hex(12)}",
        job=job.id,
        answer=groups[0].answer if groups else None,
        confidence=agreement,
        calibrated=False,
        agreement=agreement,
        abstain=not groups or len(failures) > len(replies),
        bound=None,
        alternatives=groups[1:],
        samples=AnswerCounts(
            used=len(replies), failed=len(failures), unreadable=sum(reply.answer is None for reply in replies)
        ),
        usage=assembly.meter.take(),
        parameters=assembly.meter.parameters,
        warnings=[*(f"a call failed: {failure}" for failure in failures[:1]), *_model_changed(job, assembly)],
    )


def _ensemble(job: StoredJob, storage: Storage, size: int) -> list[dict[str, str]]:
    """Duplicates stay, as they are the posterior's weights."""
    options = job.config.sampler
    kept = options.schedule.samples
    places = [(chain, kept[index]) for chain, index in spread(size, options.chains, len(kept))]
    return storage.steps.prompts_at(job.id, places)


def _blame(failure: ModelError, job: StoredJob) -> Exception:
    # The local model has no key or credit to refuse, so it is the input that it turns down.
    if job.config.models.answer.is_local and isinstance(failure, ModelRefused):
        return InvalidInput(f"input: {failure}")
    return failure


def _model_changed(job: StoredJob, assembly: Assembly) -> list[str]:
    if not job.config.models.answer.is_local or job.plan is None:
        return []
    fitted, current = job.plan.surrogate, assembly.surrogate().info()
    if fitted.fingerprint == current.fingerprint:
        return []
    return [f"the prompts were sampled for {fitted.model}, but another model answered: {current.model}"]
