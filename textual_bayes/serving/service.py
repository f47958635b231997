"""Answering requests with stored jobs: finding the ensemble, counting the traffic and keeping predictions."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache

from anyio import move_on_after

from textual_bayes.calibration.decider import Calibration, Conditions
from textual_bayes.common.concurrency import gather, in_thread
from textual_bayes.common.telemetry import add_to_log_context, count_refusal, counting_prediction
from textual_bayes.errors import Conflict, NotFound, TextualBayesError, public_class, require
from textual_bayes.models.budgets import Payer
from textual_bayes.models.chat import Setup
from textual_bayes.models.faults import DeadlineExceeded, Overloaded
from textual_bayes.models.http import Gate
from textual_bayes.models.metering import Meter
from textual_bayes.schemas.claims import Filtered, FilterRequest
from textual_bayes.schemas.config import LOCAL
from textual_bayes.schemas.predictions import (
    BatchRequest,
    Failure,
    Prediction,
    PredictOptions,
    ScoreAnswerRequest,
)
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.claims import ClaimFilter, not_long_answers
from textual_bayes.serving.connections import Models
from textual_bayes.serving.predictor import Ensemble, Predictor
from textual_bayes.settings import PREFIX, Settings
from textual_bayes.storage import Storage
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.records import JobVersion
from textual_bayes.task.definition import Question

logger = logging.getLogger(__name__)

CACHED_ENSEMBLES = 256
INPUTS_AT_ONCE = 16
PREDICT_SECONDS = 120
SLOW_PREDICT_SECONDS = 900
"""The default deadlines. The second is for long answers, and for the local model, which may have to load."""
SHED_SECONDS = 1
"""For this long, a job that was found to use a full provider is refused without asking the database again."""
CAP_PATIENCE = 30
"""The seconds that a question waits for others' reservations, as a burst can fill a cap that it fits in."""


class PredictionService:
    """The service asks the database only for a job's version, and builds each version's ensemble once."""

    def __init__(self, settings: Settings, storage: Storage, models: Models) -> None:
        self._settings = settings
        self._storage = storage
        self._models = models
        self._cached = lru_cache(CACHED_ENSEMBLES)(self._build)
        self._lately: dict[str, tuple[float, Ensemble]] = {}
        """When each name or id was last looked up, and what was found."""

    @contextmanager
    def turn(self, ensemble: Ensemble, payer: Payer, seconds: float | None = None) -> Iterator[None]:
        """Admits one question to its providers, and runs the block under its deadline at `payer`'s cost."""
        with self._admitting(ensemble), self.timed(payer, seconds, ensemble):
            yield

    @contextmanager
    def timed(
        self, payer: Payer, seconds: float | None = None, ensemble: Ensemble | None = None
    ) -> Iterator[None]:
        """Charges the block's calls to `payer`, and cancels them at a deadline that `seconds` can shorten."""
        allowed = self._allowed_seconds(ensemble)
        seconds = min(seconds or allowed, allowed)
        with (
            move_on_after(seconds) as scope,
            Meter(payer, patience=min(seconds / 2, CAP_PATIENCE)).counting(),
        ):
            yield
        if scope.cancelled_caught:
            waited_for = " or ".join(gate.label for gate in self._gates(ensemble)) or "the judge"
            limit = f"{PREFIX}PREDICT_SECONDS" if seconds == allowed else "timeout_seconds"
            raise DeadlineExceeded(f"{waited_for} gave no answer within {seconds:g} s, which is {limit}")

    async def find(self, reference: str, samples: int | None = None) -> Predictor | ClaimFilter:
        """Returns a job's ensemble. A request finds it once, so a name that moves cannot split a batch."""
        self._shed(reference)
        ensemble = await in_thread(self._find, reference, samples)
        if len(self._lately) >= CACHED_ENSEMBLES:
            self._lately.clear()
        self._lately[reference] = time.monotonic(), ensemble
        add_to_log_context(job_id=ensemble.job.id)
        return ensemble

    async def predictor(self, options: PredictOptions) -> Predictor:
        ensemble = await self.find(options.job, options.samples)
        if not isinstance(ensemble, Predictor):
            raise Conflict(f"job {ensemble.job.id} gives long answers: use /claims/filter")
        return ensemble

    async def claim_filter(self, reference: str) -> ClaimFilter:
        ensemble = await self.find(reference)
        if not isinstance(ensemble, ClaimFilter):
            raise not_long_answers(ensemble.job.id)
        return ensemble

    async def predict(
        self, predictor: Predictor, question: Question, options: PredictOptions, payer: Payer
    ) -> Prediction:
        with self._admitting(predictor):
            return await self._predict(predictor, question, options, payer)

    async def predict_batch(self, request: BatchRequest, payer: Payer) -> list[Prediction | Failure]:
        """Returns a result for each input. One input's failure does not lose the others' answers."""
        predictor = await self.predictor(request)
        places = min(len(request.inputs), INPUTS_AT_ONCE, self._settings.predictions_at_once)

        async def predict(index: int) -> Prediction | Failure:
            try:
                # The batch holds its places, but its later inputs need not wait on a provider that is down.
                with self._admitting(predictor, 0) if index >= places else nullcontext():
                    return await self._predict(predictor, request.inputs[index].question, request, payer)
            except TextualBayesError as error:
                return Failure(
                    error=str(error), code=public_class(error).__name__, retry_after=error.retry_after
                )

        with self._admitting(predictor, places):
            return require(await gather(predict, range(len(request.inputs)), places))

    async def score(self, request: ScoreAnswerRequest, payer: Payer) -> Prediction:
        predictor = await self.predictor(request)
        with self.turn(predictor, payer, request.timeout_seconds):
            scored = await predictor.score(request.question, request.answer, request.seed)
        return await self._keep(predictor.job, request.question, scored, request, is_own=False)

    async def filter_claims(self, ensemble: ClaimFilter, request: FilterRequest, payer: Payer) -> Filtered:
        with self._admitting(ensemble), counting_prediction(ensemble.job.id) as decided:
            with self.timed(payer, request.timeout_seconds, ensemble):
                filtered = await ensemble.filter(
                    request.question, request.answer, request.seed, request.rewrite
                )
            decided(filtered.abstain)
        return filtered

    async def _predict(
        self, predictor: Predictor, question: Question, options: PredictOptions, payer: Payer
    ) -> Prediction:
        with counting_prediction(predictor.job.id) as decided:
            with self.timed(payer, options.timeout_seconds, predictor):
                prediction, _ = await predictor.predict(question, options.seed)
            decided(prediction.abstain)
        return await self._keep(predictor.job, question, prediction, options, is_own=True)

    def _shed(self, reference: str) -> None:
        """Refuses a flood before it queues for the database. The odd request goes on, as a name can move."""
        if reference not in self._lately:
            return
        looked_at, ensemble = self._lately[reference]
        if time.monotonic() > looked_at + SHED_SECONDS:
            self._lately[reference] = time.monotonic(), ensemble
            return
        with _counting_refusals(ensemble):
            for gate in self._gates(ensemble):
                gate.check_room()

    @contextmanager
    def _admitting(self, ensemble: Ensemble, questions: int = 1) -> Iterator[None]:
        with ExitStack() as places:
            with _counting_refusals(ensemble):
                for gate in self._gates(ensemble):
                    if questions:  # Half of the time is left for the replies, and for any later wave.
                        gate.check_backlog(self._allowed_seconds(ensemble) / 2)
                    places.enter_context(gate.admitting(questions))
            yield

    def _allowed_seconds(self, ensemble: Ensemble | None) -> float:
        is_quick = isinstance(ensemble, Predictor) and LOCAL not in ensemble.providers
        return self._settings.predict_seconds or (PREDICT_SECONDS if is_quick else SLOW_PREDICT_SECONDS)

    def _gates(self, ensemble: Ensemble | None) -> list[Gate]:
        gates = self._models.gates
        return [gates[name] for name in (ensemble.providers if ensemble else ()) if name in gates]

    def _find(self, reference: str, samples: int | None) -> Predictor | ClaimFilter:
        while (version := self._storage.predictions.version(reference)) is None:
            self._storage.jobs.get_succeeded(reference, "answer")  # It raises, unless the job just ended.
        try:
            # An alarm's words change with every report, which is no reason to build again.
            ensemble = self._cached(version._replace(alarm=None), samples)
            return replace(ensemble, job=version) if version.alarm else ensemble
        except NotFound:
            if self._storage.predictions.version(reference) == version:
                raise
            return self._find(reference, samples)  # It was replaced and deleted while it was being built.

    def _build(self, version: JobVersion, samples: int | None) -> Predictor | ClaimFilter:
        return stored_ensemble(self._storage, self._models, version, samples)

    async def _keep(
        self,
        job: JobVersion,
        question: Question,
        prediction: Prediction,
        options: PredictOptions,
        is_own: bool,
    ) -> Prediction:
        if self._settings.store_predictions and options.store:
            add, days = self._storage.predictions.add, self._settings.prediction_days
            try:
                await in_thread(add, job, question, prediction, days, is_own)
            except DatabaseUnavailable as error:  # The answer has been paid for.
                logger.warning("A prediction was not stored: %s", error)
                prediction.warnings.append("this prediction was not stored, so it cannot take feedback")
        return prediction


@contextmanager
def _counting_refusals(ensemble: Ensemble) -> Iterator[None]:
    try:
        yield
    except Overloaded:
        add_to_log_context(job_id=ensemble.job.id)
        count_refusal(ensemble.job.id)
        raise


def stored_ensemble(
    storage: Storage, models: Models, version: JobVersion, samples: int | None = None, urgent: bool = True
) -> Predictor | ClaimFilter:
    """Returns the ensemble of one version of a job. It is `urgent` if callers wait for its answers."""
    job, served = storage.jobs.get(version.id), version.calibration_id
    # The decider comes first. If its calibration is deleted meanwhile, reading that one raises.
    decider = storage.deciders.behind(job.id, served)
    # By its id, because another calibration may have been promoted since the version was read.
    calibration = stored_calibration(storage, served) if served else None
    prompts = storage.steps.posterior(job.id, job.config.sampler)
    decider = decider if calibration and calibration.committee else None
    longest = storage.spending.longest_replies(job.id) if urgent else None
    assembly = Assembly(job.config, models, urgent, plan=job.plan, longest_replies=longest)
    return assembly.served(prompts, samples, calibration, decider, version)


def stored_calibration(storage: Storage, calibration_id: str) -> Calibration | None:
    """Returns a calibration. If version 0.1 made it, its conditions come from what its run recorded."""
    run = storage.calibrations.describe(calibration_id)
    calibration = run.calibration
    if calibration is None or calibration.conditions or not calibration.curve:
        return calibration
    sent = run.parameters or storage.jobs.describe(run.job).parameters
    rows = storage.calibrations.examples(run.id) or storage.jobs.examples(run.job, "certify")
    setups = tuple(Setup.of(role, None, parameters) for role, parameters in sent.items())
    has_context = all(example.question.context for example in rows) if rows else None
    return replace(calibration, conditions=Conditions(setups, has_context))
