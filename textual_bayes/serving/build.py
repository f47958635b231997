"""From a job's settings to the objects that answer for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from textual_bayes.calibration.decider import Calibration, TierName
from textual_bayes.calibration.learned import LearnedDecider
from textual_bayes.calibration.readout import Signal
from textual_bayes.ensemble.judges import ChatJudge, Judge, LocalJudge
from textual_bayes.ensemble.polling import Pollster, Rule
from textual_bayes.ensemble.prompts import Voters, WeightedPrompts
from textual_bayes.ensemble.systems import ChatSystem, LocalSystem, Pipeline, System
from textual_bayes.factuality.claims import ChatChecker, ClaimScorer, LocalChecker
from textual_bayes.models.chat import ChatModel
from textual_bayes.models.metering import Habits, HostedChat
from textual_bayes.sampler.likelihood import Grader
from textual_bayes.schemas.config import SAMPLING_ROLES, JobConfig, ModelSpec, VotingOptions, stage_role
from textual_bayes.serving.cascade import CascadePredictor
from textual_bayes.serving.claims import ClaimFilter
from textual_bayes.serving.connections import Models
from textual_bayes.serving.predictor import Predictor, Reading
from textual_bayes.storage.records import JobVersion, Plan
from textual_bayes.surrogate.adapters import LocalChat, MeteredSurrogate
from textual_bayes.surrogate.interface import Surrogate
from textual_bayes.task.definition import Task

LOCAL_REPLY_TOKENS = 256
JSON_TOKENS = 64
"""A lower limit on a choice's output was set for a bare word, and may have no room for JSON around it."""

_NO_JOB = JobVersion("")
_NOT_ALWAYS_ASKED = (*SAMPLING_ROLES, "fallback")


@dataclass(frozen=True)
class Assembly:
    """An assembly builds a job's models, system and ensembles. Requests can share them."""

    config: JobConfig
    models: Models
    urgent: bool = True
    """Whether a caller is waiting, so that its hosted calls must not queue behind those of runs."""
    function: System | None = None
    """The user's own system, if they brought one. The job's stages then only name its prompts."""
    function_grader: Grader | None = None
    plan: Plan | None = None
    longest_replies: Mapping[str, int] | None = None
    """What the fit saw, by role, for a stored job that callers wait on."""
    tier: TierName = "answer"
    """The role whose model answers."""

    @cached_property
    def task(self) -> Task:
        task = replace(self.config.task, own_format=self.plan.own_format if self.plan else None)
        return replace(task, stages=Task.stages, unanswerable=None) if self.function else task

    def served(
        self,
        prompts: WeightedPrompts,
        samples: int | None = None,
        calibration: Calibration | None = None,
        decider: LearnedDecider | None = None,
        job: JobVersion = _NO_JOB,
    ) -> Predictor | ClaimFilter:
        """Returns the ensemble that answers for the job, or one that draws exactly `samples` answers."""
        if decider and samples is None:
            ensemble: Predictor | ClaimFilter = self.committee(decider)
        else:
            rule = None if samples is None else Rule(samples, early_stop=False)
            ensemble = self.ensemble(prompts.voters(samples or self.config.draws), rule)
        surrogate = self.plan.surrogate if self.plan else None
        calibration = calibration and calibration.with_renamed(self.models.renamed)
        needed = (model for role, model in self.config.roles.items() if role not in _NOT_ALWAYS_ASKED)
        providers = tuple(dict.fromkeys(model.provider for model in needed))
        ensemble = replace(
            ensemble, calibration=calibration, sampled_with=surrogate, job=job, providers=providers
        )
        if isinstance(ensemble, Predictor) and self.config.models.fallback and samples is None:
            return self._cascade(ensemble, decider)
        return ensemble

    def as_calibrated(
        self, prompts: WeightedPrompts, calibration: Calibration, decider: LearnedDecider | None
    ) -> Predictor | ClaimFilter:
        """Returns the ensemble that a calibration is of, for a run whose own voting may differ."""
        config = self.config.model_copy(update={"voting": VotingOptions(**vars(calibration.rule))})
        return replace(self, config=config).served(prompts, None, calibration, decider)

    @cached_property
    def of_fallback(self) -> "Assembly":
        """Returns the assembly in which the fallback model answers in the first model's place."""
        return replace(self, tier="fallback")

    def _cascade(self, first: Predictor, decider: LearnedDecider | None) -> CascadePredictor:
        own, provider = self.of_fallback, self.config.roles["fallback"].provider
        if decider and decider.fallback:
            second = own.committee(decider.fallback)
        else:
            second = replace(first, local_model=None, pollster=own.pollster(), reading=None)
        # A provider that both models share has already admitted the question.
        gate = self.models.gates.get(provider) if self.urgent and provider not in first.providers else None
        return CascadePredictor(**vars(first), fallback=second, is_urgent=self.urgent, gate=gate)

    def ensemble(self, voters: Voters, rule: Rule | None = None) -> Predictor | ClaimFilter:
        """Returns an ensemble that puts these voters' answers to a plain vote, and has no calibration."""
        shared = voters, rule or self.config.voting.rule, self.config.calibration, self.local_model, _NO_JOB
        if self.config.is_long:
            return ClaimFilter(*shared, scorer=self._claim_scorer())
        return Predictor(*shared, pollster=self.pollster())

    def committee(self, decider: LearnedDecider) -> Predictor:
        """Returns the ensemble that a learned decider reads, which has no calibration."""
        shared = (
            list(decider.members),
            self.config.voting.rule,
            self.config.calibration,
            self.local_model,
            _NO_JOB,
        )
        reading = Reading(decider, self.models.encoders, shortlists=self.local_model is not None)
        return Predictor(*shared, pollster=self.pollster(decider.signal), reading=reading)

    @property
    def local_model(self) -> Surrogate | None:
        """Returns the surrogate, if its own model is the one that answers."""
        return self.surrogate() if self.config.roles[self.tier].is_local and not self.function else None

    def pollster(self, signal: Signal | None = None) -> Pollster:
        """Returns a pollster. With a `signal`, it asks as a committee's members are asked."""
        return Pollster(self.task, self.system(signal), self._judge())

    def system(self, signal: Signal | None = None) -> System:
        return self.function or self.pipeline(signal) or self._answering_stage(signal)

    def pipeline(self, signal: Signal | None = None) -> Pipeline | None:
        """Returns the job's stages as one system, or None if there is only one stage."""
        writers = {stage.name: self.chat(stage_role(stage.name)) for stage in self.task.stages[:-1]}
        return Pipeline(self.task, writers, self._answering_stage(signal)) if writers else None

    def grader(self) -> Grader | None:
        """Returns what grades a reply where its targets cannot."""
        return self._claim_scorer().grade if self.config.is_long else self.function_grader

    def surrogate(self, role: str = "surrogate") -> Surrogate:
        return MeteredSurrogate(self.models.connect_surrogate, role)

    def chat(self, role: str, local_tokens: int = LOCAL_REPLY_TOKENS) -> ChatModel:
        model, models = self.config.roles[role], self.models
        if model.is_local:
            return LocalChat(
                self.surrogate(role), model.max_output_tokens or local_tokens, _temperature(model)
            )
        cap, connect = models.daily_cap(model), cache(partial(models.hosted, model, self.urgent))
        if not self.urgent:
            connect()  # A run that lacks a provider must stop before it spends on another.
        return HostedChat(
            connect,
            role,
            model.hosted_output_tokens,
            models.retries,
            models.price(model),
            None if cap is None else (model.provider, cap),
            models.ledger,
            None if self.longest_replies is None else Habits(self.longest_replies.get(role)),
            model.name,
        )

    def _answering_stage(self, signal: Signal | None) -> System:
        model, chat = self.config.roles[self.tier], self.chat(self.tier)
        if not model.is_local or self.config.is_long:
            # A format that the user's own prompt asks for is not overruled.
            is_structured = bool(self.config.structured_output) and self.task.own_format is None
            if self.tier == "fallback":  # The job's default was set by the first model's limit.
                is_structured &= model.hosted_output_tokens >= JSON_TOKENS
            return ChatSystem(self.task, chat, signal == "probabilities", is_structured)
        # The local model answers in the way that the likelihood scored it.
        reasoner = chat if self.config.sampler.likelihood == "reasoned" else None
        # A vote needs random answers to measure doubt. A decider reads it from their probabilities.
        temperature = _temperature(model, usual=0.0 if signal else 1.0)
        return LocalSystem(self.task, self.surrogate("answer"), temperature, reasoner)

    def _judge(self) -> Judge | None:
        model = self.config.models.judge
        if model is None or not self.task.answer_type.can_be_judged:
            return None
        return LocalJudge(self.surrogate("judge")) if model.is_local else ChatJudge(self.chat("judge"))

    def _claim_scorer(self) -> ClaimScorer:
        chat, is_local = self.chat("judge", 2 * LOCAL_REPLY_TOKENS), self.config.roles["judge"].is_local
        checker = LocalChecker(self.surrogate("judge")) if is_local else ChatChecker(chat)
        return ClaimScorer(self.system(), chat, checker)


def _temperature(model: ModelSpec, usual: float = 1.0) -> float:
    return usual if model.temperature is None else model.temperature
