"""Sampling the prompts of your own Python function, in your own process."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

from textual_bayes.ensemble.attempts import Attempt
from textual_bayes.ensemble.calibrating import calibrate, uncalibrated
from textual_bayes.ensemble.calibration import FEWEST_ROWS, Calibration
from textual_bayes.ensemble.functions import FunctionGrader, FunctionSystem, ScoreFunction, SystemFunction
from textual_bayes.ensemble.pipeline import Pipeline
from textual_bayes.ensemble.polling import Poll
from textual_bayes.ensemble.systems import Reply, Run, System
from textual_bayes.errors import Conflict, InvalidInput
from textual_bayes.keys import Key
from textual_bayes.runtime import rows
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.runtime.defaults import with_defaults
from textual_bayes.runtime.metering import Meter
from textual_bayes.runtime.opening import open_models
from textual_bayes.runtime.planning import make_plan
from textual_bayes.runtime.verdicts import to_prediction
from textual_bayes.sampler.diagnostics import diagnose
from textual_bayes.sampler.history import History
from textual_bayes.sampler.likelihood import Grader
from textual_bayes.sampler.report import Diagnostics
from textual_bayes.sampler.state import State
from textual_bayes.schemas.examples import ExampleSpec, QuestionSpec, to_examples
from textual_bayes.schemas.predictions import Prediction
from textual_bayes.schemas.replies import Sample, Step
from textual_bayes.schemas.requests import JobSpec
from textual_bayes.settings import load_settings
from textual_bayes.stages import Stage
from textual_bayes.storage.records import Plan
from textual_bayes.task import Example, Question, Task
from textual_bayes.validation import parse

RIGHT_SCORE = 0.5
"""For calibration, an answer with at least this score is right."""


class Sampler:
    """Samples the prompts of `system(prompts, input)`, which returns an answer.

    `constraints` says, for each prompt's name, what a good one says. `score(answer, example)` gives 0 to 1;
    without it, answers are compared with each example's `target`. `threads` calls of `system` run at once.
    `choices`, `sampler`, `voting` and `calibration` are as in a job, and the settings name the surrogate.
    """

    def __init__(
        self,
        system: SystemFunction,
        constraints: Mapping[str, str],
        examples: Iterable[Mapping[str, Any]],
        *,
        score: ScoreFunction | None = None,
        initial_prompts: Mapping[str, str] | None = None,
        critic: str | Mapping[str, Any] = "local",
        choices: Iterable[str] | None = None,
        sampler: Mapping[str, Any] | None = None,
        voting: Mapping[str, Any] | None = None,
        calibration: Mapping[str, Any] | None = None,
        threads: int = 1,
    ) -> None:
        given = list(examples)
        if threads < 1:
            raise InvalidInput("threads must be at least 1")
        body = {
            "pipeline": _stages(constraints, initial_prompts or {}),
            "examples": [
                {name: row[name] for name in ExampleSpec.model_fields if name in row} for row in given
            ],
            "choices": choices,
            "models": {"critic": critic},
            "sampler": {"likelihood": "graded", **(sampler or {})},
            "voting": voting or {},
            "calibration": calibration or {},
        }
        spec = parse(JobSpec, body)
        self._config = config = with_defaults(spec)
        if config.sampler.likelihood != "graded":
            raise InvalidInput("sampler.likelihood: a function can only be graded")
        labelled = to_examples(spec.examples, config.task, targets_required=score is None)
        self._training, self._held_out = rows.split(config, labelled)

        with ExitStack() as stack:
            models, ledger = stack.enter_context(open_models(load_settings()))
            models.check(config.model_places())
            self._owned = stack.pop_all()
        self._grader = FunctionGrader(score, given) if score else None
        self._assembly = _FunctionAssembly(config, models, Meter(ledger), system, threads, self._grader)

        self._plan: Plan | None = None
        self._states: dict[int, State] = {}
        self._attempts: list[Attempt] = []
        self.steps: list[Step] = []
        self.diagnostics: Diagnostics | None = None
        self.calibration: Calibration | None = None

    @property
    def samples(self) -> list[Sample]:
        kept = self._config.sampler.schedule.samples
        return sorted((step for step in self.steps if step.step in kept), key=lambda step: step.chain)

    def run(self, on_step: Callable[[Step], None] | None = None) -> Self:
        """Sample, and then calibrate. After an exception, calling it again goes on from the last step."""
        options = self._config.sampler
        self._plan = self._plan or make_plan(self._assembly, self._training, self._held_out)
        while len(self.steps) < options.chains * options.schedule.length:
            done, chain = divmod(len(self.steps), options.chains)
            self.steps.append(step := self._advance(self._plan, chain, done + 1))
            if on_step:
                on_step(step)

        history = History(options.schedule, self._training)
        for step in self.steps:
            history.add(step.chain, step.step, step.prompts, step.log_likelihood, step.length, step.record)
        self.diagnostics = diagnose(history, relies_on_surrogate=False)
        self.calibration = self._calibrate()
        return self

    def predict(self, input: str, *, context: str | None = None) -> Prediction:
        if self.calibration is None:
            raise Conflict("the sampler cannot answer until `run` has finished")
        question = parse(QuestionSpec, {"input": input, "context": context}).question
        self._assembly.meter.take()
        poll, rule = self._poll(Key((secrets.randbits(63),)), question), self._config.voting.rule
        lacking = self._config.calibration.bound and self.calibration.threshold is None
        warnings = [self.calibration.summary] if lacking else []
        prediction = to_prediction("", poll, rule, self.calibration, self._assembly.meter, warnings)
        if self._grader and prediction.answer is not None:
            # A score judges the whole text, so the confidence is of that.
            prediction.answer = _reply_of(poll, prediction.answer).text
        return prediction

    def close(self) -> None:
        self._owned.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _advance(self, plan: Plan, index: int, step: int) -> Step:
        chain = self._assembly.chain(plan, self._training, index)
        if index not in self._states:
            self._states[index] = self._assembly.start(chain, plan, index)
        state, record = chain.advance(self._states[index], step)
        self._states[index] = state
        place = {"chain": index, "step": step, "warmup": step <= chain.schedule.warmup}
        return Step(
            **place, prompts=state.texts, log_likelihood=state.fit.total, length=state.length, record=record
        )

    def _calibrate(self) -> Calibration:
        rule, bound = self._config.voting.rule, self._config.calibration.bound
        if len(self._held_out) < FEWEST_ROWS:
            return uncalibrated(len(self._held_out), rule, bound)
        for example in self._held_out[len(self._attempts) :]:
            self._attempts.append(self._attempt(example))
        return calibrate(self._attempts, rule, bound)

    def _attempt(self, example: Example) -> Attempt:
        key = Key(("calibrate", example.row))
        poll = self._poll(key, example.question)
        attempt = poll.attempt
        if self._grader is None or attempt.answer is None:
            return replace(attempt, correct=self._assembly.pollster().grade(key, attempt.answer, example))
        reply = _reply_of(poll, attempt.answer)
        return replace(attempt, correct=self._grader.grade(reply, example) >= RIGHT_SCORE)

    def _poll(self, key: Key, question: Question) -> Poll:
        options, rule = self._config.sampler, self._config.voting.rule
        runs = [
            Run(key.fold(index), self.steps[(step - 1) * options.chains + chain].prompts, question)
            for index, (chain, step) in enumerate(options.voters(rule.samples))
        ]
        return self._assembly.pollster().poll(key, question, runs, rule.early_stop)


@dataclass(frozen=True)
class _FunctionAssembly(Assembly):
    """The job's stages only name the prompts. How they are used is the function's own affair."""

    function: SystemFunction
    threads: int
    function_grader: FunctionGrader | None

    @property
    def task(self) -> Task:
        return Task(self.config.task.answer_type, self.config.task.choices)

    def stages_read_locally(self) -> list[Stage]:
        return []

    def system(self) -> System:
        return FunctionSystem(self.task, self.function, self.threads)

    def pipeline(self) -> Pipeline | None:
        return None

    def grader(self) -> Grader | None:
        return self.function_grader


def _reply_of(poll: Poll, answer: str) -> Reply:
    return next(reply for reply in poll.replies if reply.answer == answer)


def _stages(constraints: Mapping[str, str], initial: Mapping[str, str]) -> list[dict[str, Any]]:
    """A prompt that has an initial text and no constraints is held fixed."""
    if not isinstance(constraints, Mapping):
        raise InvalidInput("constraints must map each prompt's name to what a good one says")
    return [
        {
            "name": name,
            "constraints": constraints.get(name),
            "initial_prompt": initial.get(name),
            "fixed": name not in constraints,
        }
        for name in {**constraints, **initial}
    ]
