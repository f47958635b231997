"""Asking a fallback model about the inputs that a job's first model would abstain on."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from anyio import current_effective_deadline, current_time, move_on_after

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import Evidence, decide, escalates, lapses
from textual_bayes.calibration.hearing import Grade
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.polling import Poll
from textual_bayes.errors import (
    BudgetExhausted,
    ConfigurationError,
    ModelError,
    ModelRefused,
    ModelUnavailable,
    ServerError,
)
from textual_bayes.models.faults import DeadlineExceeded, blames_input
from textual_bayes.models.http import Gate
from textual_bayes.models.metering import current_meter
from textual_bayes.serving.predictor import Asked, Predictor
from textual_bayes.task.definition import Example, Question

SPARE_SECONDS = 0.25
"""The fallback is given up this long before a deadline, so that the caller still gets an abstention."""
MOST_SILENCES = 3
"""A fallback that refuses so many inputs in a row, or gives them no readable answer, is in effect out."""
_UNREADABLE = "the fallback model is giving no readable answers"


@dataclass
class Health:
    is_sound: bool = True
    """Whether the calibrated fallback model is answering. Only a readable answer restores it."""
    silences: int = 0

    def note_answer(self) -> None:
        self.is_sound, self.silences = True, 0

    def note_no_answer(self, may_be_the_input: bool) -> None:
        self.silences += 1
        self.is_sound &= may_be_the_input and self.silences < MOST_SILENCES


@dataclass(frozen=True, kw_only=True)
class CascadePredictor(Predictor):
    """This predictor asks its own model first, and a fallback model where that one would abstain."""

    fallback: Predictor
    is_urgent: bool = True
    """Whether a caller waits, and would rather have an abstention than an error about the fallback."""
    gate: Gate | None = None
    """The gate of the fallback's provider. Only the inputs that are sent there wait at it."""
    health: Health = field(default_factory=Health)

    async def attempt(
        self,
        key: Key,
        example: Example,
        wordings: Sequence[Question] = (),
        graded: bool = True,
        grade: Grade | None = None,
    ) -> Attempt:
        """Answers a labelled row as it would be served. With no calibration yet, it asks both models."""
        meter = current_meter.get()
        before = meter.used
        first, evidence = await self._attempt(key, example, wordings, graded, grade)
        if self.calibration and not escalates(self.calibration, evidence):
            return first
        between = meter.used
        try:
            second, _ = await self.fallback._attempt(
                key.fold("fallback"), example, (), graded, grade, evidence
            )
        except ModelError as error:
            if not blames_input(error):
                raise
            second = Attempt(error=str(error), answered_by="fallback")
        both = replace(first, usage=meter.used - before, fallback=replace(second, usage=meter.used - between))
        return replace(both.as_served(self.calibration), fallback=None) if self.calibration else both

    async def _consult(self, key: Key, question: Question, after: Evidence | None = None) -> Asked:
        first = await super()._consult(key, question)
        # What a provider refuses was left out of the calibration, and is not for another model to answer.
        if first.poll.refusal or not first.poll.replies:
            return first
        evidence = await self._evidence(first)
        if not (escalates(self.calibration, evidence) or self._leans_on_lapsed_fallback(evidence)):
            return first
        second = await self._escalate(key.fold("fallback"), question, evidence)
        if isinstance(second, ModelError):
            self.health.note_no_answer(blames_input(second))
            return first._replace(other=Poll(first.poll.meanings, failures=[second]))
        found = await self._evidence(second)
        has_lapsed = any(lapses(self.calibration, found))
        if has_lapsed or found.answer is None:
            self.health.note_no_answer(not has_lapsed)
        else:
            self.health.note_answer()
        if found.answer is not None:
            return second._replace(other=first.poll)
        # The first model's guess is better than none, but it keeps no bound while the fallback is out.
        if self.health.is_sound:
            return first._replace(other=second.poll)
        failures = second.poll.failures or [ModelRefused(second.poll.refusal or _UNREADABLE)]
        return first._replace(other=Poll(first.poll.meanings, failures=failures))

    def _leans_on_lapsed_fallback(self, evidence: Evidence) -> bool:
        """Says whether only the fallback's answers would make up for this one, and they have stopped.

        The bound is of both models' answers together, so the first model's alone may not keep it.
        """
        calibration = self.calibration
        if self.health.is_sound or not (calibration and calibration.bound and calibration.cascade):
            return False
        least = calibration.cascade.alone
        return not decide(calibration, evidence).abstain and (least is None or evidence.score < least)

    async def _escalate(self, key: Key, question: Question, evidence: Evidence) -> Asked | ModelError:
        """Returns the fallback model's poll, or why there is none."""
        left = current_effective_deadline() - current_time()
        try:
            with move_on_after(left - min(SPARE_SECONDS, left / 4)), self._admitted(left):
                asked = await self.fallback._consult(key, question, evidence)
                return asked if asked.poll.replies else asked.poll.failures[0]
        except ModelError as error:
            return error
        except (BudgetExhausted, ConfigurationError, ServerError) as error:
            if not self.is_urgent:
                raise
            return ModelUnavailable(str(error))
        return DeadlineExceeded("the fallback model gave no answer in time")

    def _admitted(self, seconds: float) -> AbstractContextManager[None]:
        if self.gate is None:
            return nullcontext()
        self.gate.check_backlog(seconds / 2)
        return self.gate.admitting()
