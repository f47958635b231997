"""Answering a question with a job's sampled prompts."""

import logging
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass

from textual_bayes.ensemble.polling import Poll
from textual_bayes.ensemble.reading import read_given
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.ensemble.systems import Run
from textual_bayes.ensemble.voting import Group
from textual_bayes.errors import (
    Conflict,
    InvalidInput,
    TextualBayesError,
    public_class,
)
from textual_bayes.keys import Key
from textual_bayes.metrics import count_prediction
from textual_bayes.providers.faults import blames_input
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.runtime.cautions import cautions
from textual_bayes.runtime.verdicts import to_prediction
from textual_bayes.runtime.voters import Voters
from textual_bayes.schemas.predictions import Asking, Failure, Prediction
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.predictions import PredictionStore
from textual_bayes.task import Question, Task
from textual_bayes.text import shorten

logger = logging.getLogger(__name__)

INPUTS_AT_ONCE = 16


@dataclass
class Predictor:
    """Serves one request."""

    asking: Asking
    voters: Voters
    store: PredictionStore | None = None
    keep_days: float = 0

    def __post_init__(self) -> None:
        self.job, samples = self.voters.job, self.asking.samples
        if self.job.config.is_long:
            raise Conflict(f"job {self.job.id} gives long answers: use /claims/filter")
        self.rule = self.job.config.voting.rule if samples is None else Rule(samples, early_stop=False)
        self.ensemble = self.voters.ensemble(self.rule.samples)

    def predict(self, question: Question) -> Prediction:
        return self._keep(question, count_prediction(self.job.id, lambda: self.explain(question)[0]))

    def explain(self, question: Question) -> tuple[Prediction, Poll]:
        """With what each prompt said. It is neither stored nor counted as traffic."""
        assembly, poll = self._poll(question)
        return self._describe(assembly, poll), poll

    def predict_all(self, questions: Sequence[Question]) -> list[Prediction | Failure]:
        """One input's failure does not lose the others' answers."""

        def attempt(question: Question) -> Prediction | Failure:
            try:
                return self.predict(question)
            except TextualBayesError as error:
                return Failure(error=str(error), code=public_class(error).__name__)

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
        # The question is in the key, so that one seed does not give a whole batch the same draws.
        assembly, key = self.voters.assemble(), self._key().fold(question.text)
        runs = [Run(key.fold(index), prompts, question) for index, prompts in enumerate(self.ensemble)]
        poll = assembly.pollster().poll(key, question, runs, self.rule.early_stop)
        if not poll.replies:
            failure = poll.failures[0]
            raise InvalidInput(f"input: {failure}") if blames_input(failure) else failure
        return assembly, poll

    def _describe(self, assembly: Assembly, poll: Poll, group: Group | None = None) -> Prediction:
        warnings = list(cautions(self.job, assembly, poll, self.rule))
        return to_prediction(
            self.job.id, poll, self.rule, self.job.calibration, assembly.meter, warnings, group
        )

    def _keep(self, question: Question, prediction: Prediction, is_own: bool = True) -> Prediction:
        if self.store and self.asking.store:
            try:
                self.store.add(self.job, question, prediction, self.keep_days, is_own)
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
