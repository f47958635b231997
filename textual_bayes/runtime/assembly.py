"""From a job's stored settings to the objects of the core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from textual_bayes.chat import ChatModel
from textual_bayes.ensemble.judges import ChatJudge, Judge, LocalJudge
from textual_bayes.ensemble.polling import Pollster
from textual_bayes.ensemble.systems import ANSWER_TOKENS, ChatSystem, LocalSystem, System
from textual_bayes.keys import Key
from textual_bayes.models import Models
from textual_bayes.runtime.caps import daily_accounts
from textual_bayes.runtime.hosted import CappedChat
from textual_bayes.runtime.metering import Meter, MeteredSurrogate
from textual_bayes.sampler.chain import Chain
from textual_bayes.sampler.critic import Critic
from textual_bayes.sampler.kernel import Kernel
from textual_bayes.sampler.likelihood import REASONING_CHARACTERS, Direct, Graded, Likelihood, Reasoned
from textual_bayes.sampler.moves import Guided, Hosted, Move, Redraw, Regrow, Rewrite
from textual_bayes.sampler.prior import Prior
from textual_bayes.sampler.state import MoveName
from textual_bayes.sampler.target import Target
from textual_bayes.schemas.options import ModelSpec
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.storage.records import Plan
from textual_bayes.surrogate.chat import LocalChat
from textual_bayes.surrogate.interface import Surrogate
from textual_bayes.task import SYSTEM, Example

LOCAL_REASONING_TOKENS = 256


@dataclass(frozen=True)
class Assembly:
    config: JobConfig
    models: Models
    meter: Meter

    def surrogate(self, role: str = "surrogate") -> Surrogate:
        return MeteredSurrogate(self.models.surrogate, self.meter, role)

    def system(self) -> System:
        task, model = self.config.task, self.config.models.answer
        chat = self._chat("answer", model, LOCAL_REASONING_TOKENS)
        if not model.is_local:
            return ChatSystem(task, chat)
        # The local model answers in the way that the likelihood scored it.
        reasoner = chat if self.config.sampler.likelihood == "reasoned" else None
        return LocalSystem(task, self.surrogate("answer"), _temperature(model), reasoner)

    def pollster(self) -> Pollster:
        return Pollster(self.config.task, self.system(), self._judge())

    def answering_model(self) -> str | None:
        """What has really been answering, as far as that is known."""
        if not self.config.models.answer.is_local:
            return self.meter.models.get("answer")
        info = self.surrogate().info()
        return f"{info.model} ({info.fingerprint[:12]})"

    def critic(self, plan: Plan) -> Critic:
        return Critic(self.config.task, self.system(), self._writer(plan))

    def rewriter(self, plan: Plan) -> Move:
        """TextGrad's rewrite, by the critic's own model."""
        return Rewrite() if self.config.models.critic.is_local else Hosted(self._writer(plan))

    def paraphraser(self) -> ChatModel:
        return self._chat("critic", self.config.models.critic, LOCAL_REASONING_TOKENS)

    def target(self, plan: Plan, examples: Sequence[Example]) -> Target:
        prior = Prior(self.surrogate(), self.config.constraints, plan.prompt_style, plan.max_prompt_tokens)
        by_row = {example.row: example for example in examples}
        return Target(
            {SYSTEM: prior}, self._likelihood(plan), by_row, plan.beta, self.config.sampler.batch_size
        )

    def chain(self, plan: Plan, examples: Sequence[Example], index: int) -> Chain:
        options, target, critic = self.config.sampler, self.target(plan, examples), self.critic(plan)
        known = [Rewrite(), Guided(), Regrow(), Redraw(), Hosted(critic.model)]

        def kernel(weights: Mapping[MoveName, float], optimise: bool) -> Kernel:
            moves: list[tuple[Move, float]] = [
                (move, weights[move.name]) for move in known if weights.get(move.name)
            ]
            return Kernel(target, critic, moves, options.feedback_examples, optimise)

        key = Key((options.seed, index))
        return Chain(key, options.schedule, kernel(options.warmup_moves, True), kernel(options.moves, False))

    def reply_tokens(self, plan: Plan) -> int:
        """The room that the surrogate needs after a row, for reasoning and for the local model's answer."""
        model = self.config.models.answer
        answer = ANSWER_TOKENS if model.is_local and not self.config.choices else 0
        if self.config.sampler.likelihood != "reasoned":
            return answer
        if model.is_local:
            return answer + (model.max_output_tokens or LOCAL_REASONING_TOKENS)
        return _reasoning_characters(plan) // 3

    def _likelihood(self, plan: Plan) -> Likelihood:
        task, options = self.config.task, self.config.sampler
        if options.likelihood == "direct":
            return Direct(task, self.surrogate())
        if options.likelihood == "reasoned":
            return Reasoned(task, self.surrogate(), self.system(), _reasoning_characters(plan))
        return Graded(task, self.system(), options.epsilon)

    def _writer(self, plan: Plan) -> ChatModel:
        return self._chat("critic", self.config.models.critic, plan.max_prompt_tokens)

    def _judge(self) -> Judge | None:
        model = self.config.models.judge
        if model is None or self.config.answer_type != "text":
            return None
        return (
            LocalJudge(self.surrogate("judge")) if model.is_local else ChatJudge(self._hosted("judge", model))
        )

    def _chat(self, role: str, model: ModelSpec, local_tokens: int) -> ChatModel:
        if model.is_local:
            return LocalChat(
                self.surrogate(role), model.max_output_tokens or local_tokens, _temperature(model)
            )
        return self._hosted(role, model)

    def _hosted(self, role: str, model: ModelSpec) -> ChatModel:
        accounts = [
            *self.meter.accounts,
            *daily_accounts("provider", model.provider, self.models.daily_cap(model)),
        ]
        chat, price = self.models.hosted(model, self.meter.pace.urgent), self.models.price(model)
        return CappedChat(
            chat, self.meter, role, model.hosted_output_tokens, price, accounts, self.models.attempts
        )


def _reasoning_characters(plan: Plan) -> int:
    # At three characters a token, this leaves most of a small context to the row.
    return min(REASONING_CHARACTERS, plan.surrogate.max_context)


def _temperature(model: ModelSpec) -> float:
    return 1.0 if model.temperature is None else model.temperature
