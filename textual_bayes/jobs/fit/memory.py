"""A whole fit in the caller's memory, with no database: the same phases, one after another."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import FEWEST_ROWS, Calibration
from textual_bayes.calibration.hearing import Grade
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.prompts import WeightedPrompts
from textual_bayes.jobs.calibrate import certify
from textual_bayes.jobs.clerks import MemoryClerk
from textual_bayes.jobs.fit.build import ChainBuilder
from textual_bayes.jobs.fit.convergence import next_round
from textual_bayes.jobs.fit.plan import prepare
from textual_bayes.jobs.learning import Study
from textual_bayes.jobs.roles import assign_roles
from textual_bayes.jobs.rows import with_role
from textual_bayes.sampler.diagnostics import Diagnostics, History, diagnose
from textual_bayes.sampler.state import State
from textual_bayes.schemas.jobs import Step
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.predictor import Predictor
from textual_bayes.storage.records import Plan, StoredDecider
from textual_bayes.task.definition import Example, Parameter

logger = logging.getLogger(__name__)


class MemoryFit:
    """A fit in memory keeps what it has done, so that after an exception it goes on where it stopped."""

    def __init__(
        self,
        assembly: Assembly,
        examples: Sequence[Example],
        grade: Grade | None = None,
        is_default_split: bool = False,
    ) -> None:
        self._assembly, self.config, self._grade = assembly, assembly.config, grade
        self._examples = assign_roles(self.config, examples, is_default_split)
        self._clerk = MemoryClerk(assembly)
        self._states: dict[int, State] = {}
        self._attempts: list[Attempt] = []
        self.steps: list[Step] = []
        self.diagnostics: Diagnostics | None = None
        self.learned: StoredDecider | None = None
        self.calibration: Calibration | None = None

    def run(self, on_step: Callable[[Step], None] | None = None) -> None:
        plan = self._assembly.plan or self._plan()
        self.diagnostics = self._sample(plan, on_step)
        while longer := next_round(self.config, self.diagnostics):
            self.config, self._assembly = longer, replace(self._assembly, config=longer)
            self.diagnostics = self._sample(plan, on_step)
        if self.config.is_learned and self.learned is None:
            best = self._parameter(max(self.steps, key=lambda step: step.log_likelihood))
            self.learned, _ = self._study(plan).learn(self._posterior(), best)
        self.calibration = self._calibrate()

    def predictor(self) -> Predictor:
        decider = self.learned.decider if self.learned else None
        predictor = self._assembly.served(self._posterior(), calibration=self.calibration, decider=decider)
        assert isinstance(predictor, Predictor), "its answers are short"
        return predictor

    def _sample(self, plan: Plan, on_step: Callable[[Step], None] | None) -> Diagnostics:
        options = self.config.sampler
        while len(self.steps) < options.chains * options.schedule.length:
            done, chain = divmod(len(self.steps), options.chains)
            self.steps.append(step := self._advance(plan, chain, done + 1))
            if on_step:
                on_step(step)

        history = History(options.schedule, with_role(self._examples, "scored"))
        for each in self.steps:
            history.add(
                each.chain,
                each.step,
                each.prompts,
                each.log_likelihood,
                each.length,
                each.record,
                each.demonstrations,
            )
        return diagnose(history, relies_on_surrogate=False)

    def _plan(self) -> Plan:
        plan, warnings = prepare(self._assembly, self._examples, self._clerk.run)
        for warning in warnings:
            logger.warning("%s", warning)
        plan = self._study(plan).pilot()
        self._assembly = replace(self._assembly, plan=plan)
        return plan

    def _study(self, plan: Plan) -> Study:
        return Study(replace(self._assembly, plan=plan), plan, self._examples, self._clerk, self._grade)

    def _advance(self, plan: Plan, index: int, step: int) -> Step:
        builder = ChainBuilder(self._assembly, plan)
        chain = builder.chain(self._examples, index)
        if index not in self._states:
            self._states[index] = self._clerk.run(builder.start(chain, index))
        state, record = self._clerk.run(chain.advance(self._states[index], step))
        self._states[index] = state
        return Step(
            chain=index,
            step=step,
            warmup=step <= chain.schedule.warmup,
            prompts=state.texts,
            demonstrations=list(state.demonstrations),
            log_likelihood=state.fit.total,
            length=state.length,
            record=record,
        )

    def _calibrate(self) -> Calibration:
        held_out, predictor = with_role(self._examples, "certify"), self.predictor()
        for example in held_out[len(self._attempts) :] if len(held_out) >= FEWEST_ROWS else []:
            attempting = predictor.attempt(Key(("calibrate", example.row)), example, grade=self._grade)
            self._attempts.append(self._clerk.run(attempting))
        return certify(self.config, self._examples, self._attempts, self.learned)

    def _parameter(self, step: Step) -> Parameter:
        shown = {example.row: example for example in with_role(self._examples, "shown")}
        return Parameter(step.prompts, tuple(shown[row] for row in step.demonstrations))

    def _posterior(self) -> WeightedPrompts:
        options = self.config.sampler
        return options.weighted_prompts(
            lambda places: [
                self._parameter(self.steps[(step - 1) * options.chains + chain]) for chain, step in places
            ]
        )
