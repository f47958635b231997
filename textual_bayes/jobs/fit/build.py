"""From a job's settings and its plan to the objects of the sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from textual_bayes.calibration.learned import MOST_SCORED
from textual_bayes.common.seeds import Key
from textual_bayes.sampler.chain import Chain
from textual_bayes.sampler.critic import Critic
from textual_bayes.sampler.kernel import Kernel
from textual_bayes.sampler.likelihood import QUOTED_CHARACTERS, Direct, Graded, Likelihood, Reasoned
from textual_bayes.sampler.moves import all_moves
from textual_bayes.sampler.prior import AnyPrior, DemonstrationPrior, HostedPrior, Prior
from textual_bayes.sampler.state import MoveName, State
from textual_bayes.sampler.target import Target
from textual_bayes.schemas.config import JobConfig, StageSpec
from textual_bayes.serving.build import Assembly
from textual_bayes.storage.records import Plan
from textual_bayes.task.definition import Example, Task

DRAWS_AHEAD = 8


@dataclass(frozen=True)
class ChainBuilder:
    """A chain builder makes a job's target, critic and chains."""

    assembly: Assembly
    plan: Plan

    def critic(self) -> Critic:
        assembly = self.assembly
        model = assembly.chat("critic", self.plan.max_prompt_tokens)
        return Critic(assembly.task, assembly.system(), model, assembly.grader())

    def target(self, examples: Sequence[Example], by_surrogate: bool = False) -> Target:
        """Returns the posterior, given the job's rows. `by_surrogate` puts a local prior for a hosted one."""
        config, plan = self.assembly.config, self.plan
        examples = [example for example in examples if example.row not in plan.refused]
        shown = {example.row: example for example in examples if example.role == "shown"}
        return Target(
            {stage.name: self.prior(stage, by_surrogate) for stage in config.stages if not stage.fixed},
            self._likelihood(),
            {example.row: example for example in examples if example.role == "scored"},
            plan.beta,
            config.sampler.batch_size,
            fixed={stage.name: stage.initial_prompt or "" for stage in config.stages if stage.fixed},
            pipeline=self.assembly.pipeline(),
            demonstrations=DemonstrationPrior(shown, min(plan.demonstrations, len(shown))),
        )

    def prior(self, stage: StageSpec, by_surrogate: bool = False) -> AnyPrior:
        assembly, plan, constraints = self.assembly, self.plan, stage.constraints or ""
        if by_surrogate or not assembly.config.has_hosted_prior:
            return Prior(assembly.surrogate(), constraints, plan.prompt_style, plan.max_prompt_tokens)
        task = assembly.task if stage.name == assembly.config.stages[-1].name else Task()
        return HostedPrior(
            assembly.chat("prior"), task, constraints, plan.lessons, plan.prompt_style, plan.max_prompt_tokens
        )

    def chain(self, examples: Sequence[Example], index: int) -> Chain:
        options, target, critic = self.assembly.config.sampler, self.target(examples), self.critic()

        def kernel(weights: Mapping[MoveName, float], **changes: Any) -> Kernel:
            moves = [(move, weights[move.name]) for move in all_moves(critic.model) if weights.get(move.name)]
            return Kernel(target, critic, moves, options.feedback_examples, **changes)

        # A mini-batch is run afresh at every step anyway.
        refresh = options.refresh if target.pipeline and target.examples and not target.is_batched else 0
        warmup, kept = kernel(options.warmup_moves, optimise=True), kernel(options.moves, refresh=refresh)
        ahead = DRAWS_AHEAD if _only_redraws_locally(self.assembly.config) else 0
        return Chain(Key((options.seed, index)), options.schedule, warmup, kept, ahead)

    async def start(self, chain: Chain, index: int) -> State:
        # Only every other chain is offered the user's prompts, so that R-hat compares different starts.
        given = {} if index % 2 else self.plan.initial_prompts
        return await chain.start(given, self.assembly.config.sampler.starts)

    @property
    def quoted_characters(self) -> int:
        """Returns how much the surrogate reads of a reasoning, or of the earlier stages' outputs."""
        # At three characters a token, this leaves most of a small context to the row.
        return min(
            QUOTED_CHARACTERS, self.plan.surrogate.max_context if self.plan.surrogate else QUOTED_CHARACTERS
        )

    def _likelihood(self) -> Likelihood:
        assembly, options = self.assembly, self.assembly.config.sampler
        if options.likelihood == "graded":
            return Graded(assembly.task, assembly.system(), options.epsilon, assembly.grader())
        normalise = options.likelihood != "verbatim"
        most, epsilon = (MOST_SCORED, options.epsilon) if assembly.config.is_learned else (None, None)
        # The surrogate's reply is opened with our mark, whatever format the answering model keeps.
        task = replace(assembly.task, own_format=None)
        direct = Direct(task, assembly.surrogate(), self.quoted_characters, normalise, most, epsilon)
        return Reasoned(direct, assembly.system()) if options.likelihood == "reasoned" else direct


def _only_redraws_locally(config: JobConfig) -> bool:
    moves = {*config.sampler.moves, *config.sampler.warmup_moves}
    is_local = config.is_learned and not (config.has_hosted_prior or config.is_prompt_alone)
    return is_local and moves == {"redraw"} and len(config.stages) == 1
