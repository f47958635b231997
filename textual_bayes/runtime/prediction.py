"""Answering a question with a job's sampled prompts."""

import logging
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property

from textual_bayes.ensemble.polling import Poll
from textual_bayes.ensemble.reading import read_given
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.ensemble.systems import Run
from textual_bayes.ensemble.voting import Group
from textual_bayes.errors import (
    Conflict,
    InvalidInput,
    ModelError,
    ModelRefused,
    TextualBayesError,
    public_class,
)
from textual_bayes.keys import Key
from textual_bayes.metrics import PREDICTIONS
from textual_bayes.models import Models
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.runtime.caps import payer_accounts
from textual_bayes.runtime.cautions import cautions
from textual_bayes.runtime.metering import Meter
from textual_bayes.runtime.verdicts import to_prediction
from textual_bayes.schemas.predictions import Asking, Failure, Prediction
from textual_bayes.storage import Storage
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import Question, Task
from textual_bayes.text import shorten

logger = logging.getLogger(__name__)

INPUTS_AT_ONCE = 16


@dataclass
class Predictor:
    """Serves one request. The job is looked up once, so a name that moves cannot split a batch."""

    asking: Asking
    storage: Storage
    models: Models
    payer: Payer | None = None
    keep_days: float | None = None
    """How long predictions are stored, if at all."""

    @cached_property
    def job(self) -> StoredJob:
        job = self.storage.jobs.get_succeeded(self.asking.job, "answer")
        if job.config.is_long:
            raise Conflict(f"job {job.id} gives long answers: use /claims/filter")
        return job

    @cached_property
    def rule(self) -> Rule:
        samples = self.asking.samples
        return self.job.config.voting.rule if samples is None else Rule(samples, early_stop=False)

    @cached_property
    def ensemble(self) -> list[dict[str, str]]:
        return self.storage.steps.ensemble(self.job.id, self.job.config.sampler, self.rule.samples)

    def predict(self, question: Question) -> Prediction:
        assembly, poll = self._poll(question)
        prediction = self._describe(assembly, poll)
        PREDICTIONS.labels("abstained" if prediction.abstain else "answered").inc()
        return self._keep(question, prediction)

    def predict_all(self, questions: Sequence[Question]) -> list[Prediction | Failure]:
        """One input's failure does not lose the others' answers."""

        def attempt(question: Question) -> Prediction | Failure:
            try:
                return self.predict(question)
            except TextualBayesError as error:
                return Failure(error=str(error), code=public_class(error).__name__)

        assert self.ensemble  # An unknown job fails the whole request.
        with ThreadPoolExecutor(INPUTS_AT_ONCE) as pool:
            futures = [pool.submit(copy_context().run, attempt, question) for question in questions]
        return [future.result() for future in futures]

    def score(self, question: Question, answer: str) -> Prediction:
        """How far the ensemble supports an answer that the caller already has."""
        answer = _read_given(answer, self.job.config.task)
        assembly, poll = self._poll(question)
        poll, group = assembly.pollster().place(self._key().fold("score"), question, poll, answer)
        # The bound was shown for all inputs, and not for those where a caller's answer happens to agree.
        scored = self._describe(assembly, poll, group).model_copy(update={"answer": answer, "bound": None})
        return self._keep(question, scored, is_own=False)

    def _key(self) -> Key:
        return Key(("predict", secrets.randbits(63) if self.asking.seed is None else self.asking.seed))

    def _poll(self, question: Question) -> tuple[Assembly, Poll]:
        meter = Meter(self.storage.spending, payer_accounts(self.payer))
        # The question is in the key, so that one seed does not give a whole batch the same draws.
        assembly, key = Assembly(self.job.config, self.models, meter), self._key().fold(question.text)
        runs = [Run(key.fold(index), prompts, question) for index, prompts in enumerate(self.ensemble)]
        poll = assembly.pollster().poll(key, question, runs, self.rule.early_stop)
        if not poll.replies:
            raise _blame(poll.failures[0], self.job)
        return assembly, poll

    def _describe(self, assembly: Assembly, poll: Poll, group: Group | None = None) -> Prediction:
        warnings = list(cautions(self.job, assembly, poll, self.rule))
        return to_prediction(
            self.job.id, poll, self.rule, self.job.calibration, assembly.meter, warnings, group
        )

    def _keep(self, question: Question, prediction: Prediction, is_own: bool = True) -> Prediction:
        if self.keep_days is not None and self.asking.store:
            try:
                self.storage.predictions.add(self.job, question, prediction, self.keep_days, is_own)
            except DatabaseUnavailable as error:  # The answer has been paid for.
                logger.warning("A prediction was not stored: %s", error)
                prediction.warnings.append("this prediction was not stored, so it cannot take feedback")
        return prediction


def _read_given(answer: str, task: Task) -> str:
    if read := read_given(answer, task):
        return read
    listed = f"one of the choices ({shorten(', '.join(task.choices), 200)})"
    wanted = {"choice": listed, "number": "a number"}.get(task.answer_type, "an answer")
    raise InvalidInput(f"answer: {shorten(answer, 80)!r} is not {wanted}")


def _blame(failure: ModelError, job: StoredJob) -> Exception:
    # The local model has no key or credit to refuse, so it is the input that it turns down.
    if all(
        model.is_local for role, model in job.config.roles.items() if role not in ("critic", "judge")
    ) and isinstance(failure, ModelRefused):
        return InvalidInput(f"input: {failure}")
    return failure
