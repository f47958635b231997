"""Answering a question with a job's sampled prompts."""

import logging
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property

from textual_bayes.ensemble.normalise import tidy
from textual_bayes.ensemble.polling import Poll
from textual_bayes.ensemble.reading import read_answer, split_reply
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.ensemble.systems import Run
from textual_bayes.ensemble.voting import Group
from textual_bayes.errors import InvalidInput, ModelError, ModelRefused, TextualBayesError, public_class
from textual_bayes.keys import Key
from textual_bayes.metrics import PREDICTIONS
from textual_bayes.models import Models
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.runtime.caps import payer_accounts
from textual_bayes.runtime.cautions import cautions
from textual_bayes.runtime.metering import Meter
from textual_bayes.schemas.predictions import AnswerCounts, Asking, Failure, Prediction
from textual_bayes.storage import Storage
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.drafts import new_id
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
        return self.storage.jobs.get_succeeded(self.asking.job, "answer")

    @cached_property
    def rule(self) -> Rule:
        samples = self.asking.samples
        return self.job.config.voting.rule if samples is None else Rule(samples, early_stop=False)

    @cached_property
    def ensemble(self) -> list[dict[str, str]]:
        return self.storage.steps.ensemble(self.job.id, self.job.config.sampler, self.rule.samples)

    def predict(self, question: Question) -> Prediction:
        assembly, poll = self._poll(question)
        prediction = self._describe(assembly, poll, next(iter(poll.groups), None))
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
        group = assembly.pollster().find_group(self._key().fold("score"), question, poll, answer)
        prediction = self._describe(assembly, poll, group or Group(answer, 0.0))
        return self._keep(question, prediction.model_copy(update={"answer": answer}))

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

    def _describe(self, assembly: Assembly, poll: Poll, group: Group | None) -> Prediction:
        calibration, groups = self.job.calibration, poll.groups
        agreement, leads = group.share if group else 0.0, group == next(iter(groups), None)
        # The calibration saw the leading answers of whole polls under one rule, and speaks only of those.
        curve = calibration.curve if calibration and calibration.rule == self.rule else None
        curve = curve if leads and not poll.faults else None
        doubted = calibration is not None and calibration.abstains(agreement)
        return Prediction(
            id=new_id("pred"),
            job=self.job.id,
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
            warnings=list(cautions(self.job, assembly, poll, self.rule)),
            usage=assembly.meter.take(),
            parameters=assembly.meter.parameters,
        )

    def _keep(self, question: Question, prediction: Prediction) -> Prediction:
        if self.keep_days is not None and self.asking.store:
            try:
                self.storage.predictions.add(self.job, question, prediction, self.keep_days)
            except DatabaseUnavailable as error:  # The answer has been paid for.
                logger.warning("A prediction was not stored: %s", error)
                prediction.warnings.append("this prediction was not stored, so it cannot take feedback")
        return prediction


def _read_given(answer: str, task: Task) -> str:
    """A bare answer, or a whole reply that ends in one."""
    if task.answer_type == "text":
        return tidy(split_reply(answer)[1] or answer)
    if read := read_answer(answer, task):
        return read
    wanted = f"one of the choices ({shorten(', '.join(task.choices), 200)})" if task.choices else "a number"
    raise InvalidInput(f"answer: {shorten(answer, 80)!r} is not {wanted}")


def _blame(failure: ModelError, job: StoredJob) -> Exception:
    # The local model has no key or credit to refuse, so it is the input that it turns down.
    if job.config.models.answer.is_local and isinstance(failure, ModelRefused):
        return InvalidInput(f"input: {failure}")
    return failure
