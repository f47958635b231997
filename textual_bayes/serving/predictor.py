"""Asking an ensemble, and deciding what to answer.

Every question goes through here, whether it comes from a route, a calibration, an evaluation, `Sampler` or
`Posterior`.
"""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.classifier import embed
from textual_bayes.calibration.decider import Calibration, Conditions, Evidence, decide, lapses
from textual_bayes.calibration.hearing import Grade
from textual_bayes.calibration.learned import (
    Deliberation,
    LearnedDecider,
    Verdict,
    verdict_of,
    with_shortlist,
)
from textual_bayes.common.seeds import Key, new_id
from textual_bayes.common.text import shorten
from textual_bayes.ensemble.polling import Poll, Pollster, Rule
from textual_bayes.ensemble.prompts import Voters
from textual_bayes.ensemble.systems import SystemInput
from textual_bayes.ensemble.voting import Group
from textual_bayes.errors import InvalidInput, ModelError, ModelRefused, ModelUnavailable
from textual_bayes.models.chat import Setup
from textual_bayes.models.embedding import Encoders
from textual_bayes.models.faults import blames_input
from textual_bayes.models.metering import current_meter
from textual_bayes.schemas.config import CalibrationOptions
from textual_bayes.schemas.examples import check_targets
from textual_bayes.schemas.predictions import AnswerCounts, Prediction
from textual_bayes.storage.records import JobVersion
from textual_bayes.surrogate.interface import Surrogate, SurrogateInfo
from textual_bayes.task.answers.choice import Scale
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Example, Question, Task

FALLBACK_FAILED = "the fallback model did not reply"

_embedding_threads = CapacityLimiter(os.cpu_count() or 1)


@dataclass(frozen=True)
class Ensemble:
    """An ensemble is the prompts that answer for a job, with what is known of how far to trust them.

    Its calls are counted by the current meter.
    """

    voters: Voters
    rule: Rule
    options: CalibrationOptions
    """What the job asked its calibration to give."""
    local_model: Surrogate | None
    """The surrogate, if its own model is the one that answers."""
    job: JobVersion
    calibration: Calibration | None = None
    sampled_with: SurrogateInfo | None = None
    providers: tuple[str, ...] = ()
    """The providers that its answers need, among which `local` stands for the surrogate."""

    async def answering_model(self) -> str | None:
        """Returns the model that has really been answering, as far as that is known."""
        return await answering_model(self.local_model)

    def _inputs(self, key: Key, question: Question, wordings: Sequence[Question] = ()) -> list[SystemInput]:
        pairs = zip(self.voters, wordings or repeat(question), strict=False)
        return [SystemInput.of(key.fold(index), *pair) for index, pair in enumerate(pairs)]

    async def _conditions(self, question: Question) -> Conditions:
        """Returns the conditions of the calls that were just made about a question."""
        local = [Setup("answer", await self.answering_model())] if self.local_model else []
        return Conditions((*current_meter.get().setups, *local), bool(question.context))

    async def _sampling_warnings(self) -> list[str]:
        if self.local_model and (then := self.sampled_with):
            now = await self.local_model.info()
            if now.fingerprint != then.fingerprint:
                return [f"the prompts were sampled for {then.model}, but another model answered: {now.model}"]
        return []


async def answering_model(local_model: Surrogate | None) -> str | None:
    return (await local_model.info()).identity if local_model else current_meter.get().models.get("answer")


@dataclass(frozen=True)
class Reading:
    """A reading is a learned decider, with what it needs to embed a question."""

    decider: LearnedDecider
    encoders: Encoders
    shortlists: bool

    def deliberate(self, task: Task, question: Question, verdict: Verdict | None = None) -> Deliberation:
        """Returns the deliberation on a question. It blocks, and raises if the encoder is missing."""
        classifier = self.decider.classifier
        encoder = self.encoders.pinned(classifier.embedding) if classifier.embedding else None
        [outputs] = classifier(embed([question], encoder))
        asked = with_shortlist(question, task.choices, outputs) if self.shortlists else question
        return Deliberation(self.decider, task, asked, outputs, verdict)


class Asked(NamedTuple):
    question: Question
    poll: Poll
    deliberation: Deliberation | None
    after: Evidence | None = None
    """The first model's evidence, if this is a fallback model's poll."""
    other: Poll | None = None
    """In a cascade, the poll of the model whose answer is not the one given."""

    @property
    def polls(self) -> list[Poll]:
        return [self.poll, *filter(None, [self.other])]

    @property
    def failures(self) -> list[ModelError]:
        return [failure for poll in self.polls for failure in poll.failures]


@dataclass(frozen=True, kw_only=True)
class Predictor(Ensemble):
    """A predictor is an ensemble for short answers, which a learned decider reads or a plain vote settles."""

    pollster: Pollster
    reading: Reading | None = None

    async def predict(self, question: Question, seed: int | None = None) -> tuple[Prediction, Poll]:
        asked = await self._ask_for_caller(question, seed)
        prediction = await self._decide(asked, await self._evidence(asked))
        return prediction, replace(asked.poll, failures=asked.failures) if asked.other else asked.poll

    async def score(self, question: Question, answer: str, seed: int | None = None) -> Prediction:
        """Returns how far the ensemble supports an answer that the caller already has."""
        task = self.pollster.task
        if isinstance(task.answer_type, Structured):
            read: str | None = task.answer_type.accepts(answer) or check_targets([answer], task, "answer")[0]
        else:
            read = task.answer_type.read_given(answer) or (task.read(answer) if task.opening else None)
        if not read:
            raise InvalidInput(f"answer: {shorten(answer, 80)!r} is not {task.answer_type.description}")
        asked = await self._ask_for_caller(question, seed)
        poll, group = await self.pollster.place(_key(seed).fold("score"), question, asked.poll, read)
        asked = asked._replace(poll=poll)
        prediction = await self._decide(asked, await self._evidence(asked, group))
        # The bound was shown for all inputs, and not for those where a caller's answer happens to agree.
        value = json.loads(read) if prediction.fields else None
        return prediction.model_copy(update={"answer": read, "value": value, "bound": None})

    async def attempt(
        self,
        key: Key,
        example: Example,
        wordings: Sequence[Question] = (),
        graded: bool = True,
        grade: Grade | None = None,
    ) -> Attempt:
        """Answers a labelled row. A failed call is raised, since a calibration speaks only of whole polls."""
        return (await self._attempt(key, example, wordings, graded, grade))[0]

    async def _attempt(
        self,
        key: Key,
        example: Example,
        wordings: Sequence[Question],
        graded: bool,
        grade: Grade | None,
        after: Evidence | None = None,
    ) -> tuple[Attempt, Evidence]:
        deliberation = await self._deliberate(example.question, after)
        asked = (await self._ask(key, example.question, deliberation, wordings))._replace(after=after)
        if asked.poll.faults:
            raise min(asked.poll.faults, key=blames_input)
        if asked.poll.refusal:
            raise ModelRefused(asked.poll.refusal)
        evidence = await self._evidence(asked)
        attempt = Attempt.of(asked.poll, evidence, self.options.max_miss or ())
        if graded:
            attempt = attempt.with_graded_fields(self.pollster.task.answer_type, example.targets)
        if grade and attempt.answer is not None:
            correct: bool | None = await grade(asked.poll.reply_with(attempt.answer), example)
        else:
            correct = (
                await self.pollster.grade(key.fold("grade"), attempt.answer, example) if graded else None
            )
        return replace(attempt, correct=correct, model=await self.answering_model()), evidence

    async def _deliberate(self, question: Question, after: Evidence | None) -> Deliberation | None:
        if self.reading is None:
            return None
        verdict = verdict_of(after) if after else None
        return await to_thread.run_sync(
            self.reading.deliberate, self.pollster.task, question, verdict, limiter=_embedding_threads
        )

    async def _ask(
        self,
        key: Key,
        question: Question,
        deliberation: Deliberation | None,
        wordings: Sequence[Question] = (),
    ) -> Asked:
        """Polls the voters. With `wordings`, each of them is given its own wording of the question."""
        inputs = self._inputs(key, deliberation.question if deliberation else question, wordings)
        poll = await self.pollster.poll(key, question, inputs, deliberation or self.rule)
        return Asked(question, poll, deliberation)

    async def _consult(self, key: Key, question: Question, after: Evidence | None = None) -> Asked:
        """Polls the voters for a caller, who would rather have a warning than a failure."""
        try:
            deliberation = await self._deliberate(question, after)
        except ModelUnavailable as error:  # The members can still vote.
            assert self.reading is not None
            deliberation = Deliberation(self.reading.decider, self.pollster.task, question, str(error))
        return (await self._ask(key, question, deliberation))._replace(after=after)

    async def _ask_for_caller(self, question: Question, seed: int | None) -> Asked:
        # The question is in the key, so that one seed does not give a whole batch the same draws.
        asked = await self._consult(_key(seed).fold(question.text), question)
        if not asked.poll.replies:
            failure = asked.poll.failures[0]
            if blames_input(failure):
                raise InvalidInput(f"input: {failure}") from failure
            raise failure
        return asked

    async def _evidence(self, asked: Asked, given: Group | None = None) -> Evidence:
        if asked.deliberation:
            evidence = asked.deliberation.evidence(asked.poll, self.rule, given)
        else:
            evidence = Evidence.of(asked.poll, self.rule, given or asked.poll.leader)
        evidence = replace(evidence, conditions=await self._conditions(asked.question))
        if first := asked.after:  # What was amiss with the first model is amiss with the cascade.
            is_whole, lapse = evidence.is_whole and first.is_whole, evidence.lapse or first.lapse
            return replace(evidence, answered_by="fallback", is_whole=is_whole, lapse=lapse)
        if asked.other and asked.other.faults:
            return replace(evidence, is_whole=False, has_quorum=False, lapse=FALLBACK_FAILED)
        return evidence

    async def _decide(self, asked: Asked, evidence: Evidence) -> Prediction:
        decision, meter, poll = decide(self.calibration, evidence), current_meter.get(), asked.poll
        if evidence.lapse == FALLBACK_FAILED:  # Even if the first model's reply was unreadable.
            decision = replace(decision, abstain_reason="calls_failed")
        replies = [reply for each in asked.polls for reply in each.replies]
        answer_type, others = (
            self.pollster.task.answer_type,
            [each for each in poll.groups if each.answer != evidence.answer],
        )
        if isinstance(answer_type, Structured):
            own = evidence.answer and answer_type.key(evidence.answer)
            others = [
                each
                for each in others
                if answer_type.is_whole(each.answer) and answer_type.key(each.answer) != own
            ]
        chances = decision.probabilities or evidence.chances
        return Prediction(
            id=new_id("pred"),
            job=self.job.id,
            **vars(decision),
            abstain=decision.abstain,
            agreement=evidence.agreement,
            value=json.loads(decision.answer) if decision.answer and decision.fields else None,
            expected_value=answer_type.expected(chances) if isinstance(answer_type, Scale) else None,
            alternatives=others,
            uncertainty=poll.uncertainty,
            samples=AnswerCounts(
                used=len(replies),
                failed=len(asked.failures),
                unreadable=sum(reply.answer is None for reply in replies),
            ),
            warnings=[*self._warnings(asked, evidence), *await self._sampling_warnings()],
            usage=meter.take(),
            parameters=meter.parameters,
            answered_by=evidence.answered_by,
        )

    def _warnings(self, asked: Asked, evidence: Evidence) -> Iterator[str]:
        """Yields each reason to trust a prediction less than its fields suggest."""
        for poll in asked.polls:
            if poll.faults:
                yield f"a call failed: {poll.faults[0]}"
            if poll.refusal:
                yield poll.refusal
        yield from dict.fromkeys(lapse.warning for lapse in lapses(self.calibration, evidence))
        if asked.poll.ungrouped:
            yield "the judge gave no usable groups, so answers were grouped by spelling"
        if self.job.alarm:
            yield self.job.alarm
        if (calibration := self.calibration) is None:
            if self.options.promises:
                yield "the job asked for a bound, but has no calibration: recalibrate it"
            return
        too_few = calibration.rows < calibration.rows_needed and (
            self.options.promises or self.options.fraction
        )
        if too_few or (calibration.promises and calibration.threshold is None):
            yield calibration.summary


def _key(seed: int | None) -> Key:
    return Key(("predict", secrets.randbits(63) if seed is None else seed))
