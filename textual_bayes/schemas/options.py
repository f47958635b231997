"""The parts of a job that tune how it runs. Defaults are filled in on submission, and stored."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from textual_bayes.ensemble.calibration import Bound, Guarantee
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.ensemble.voting import spread
from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.likelihood import LikelihoodName
from textual_bayes.sampler.prior import PromptStyle
from textual_bayes.sampler.state import MoveName
from textual_bayes.validation import FilledText, StrictModel

LOCAL = "local"

HOSTED_OUTPUT_TOKENS = 4096
"""The default limit. Hidden reasoning counts against it."""
MOST_CHAINS = 256
MOST_STEPS = 1_000_000
MOST_ANSWERS = 200

Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Samples = Annotated[int, Field(ge=1, le=MOST_ANSWERS)]
Probability = Annotated[float, Field(ge=1e-9, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Weights = dict[MoveName, Annotated[float, Field(ge=0, le=1e6)]]


class ModelSpec(StrictModel):
    name: Annotated[FilledText, Field(max_length=200)]
    """`local`, or `PROVIDER/MODEL`."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    reasoning_effort: Annotated[str, Field(pattern=r"^[a-z]{1,20}$")] | None = None
    max_output_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None = None

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL

    @property
    def hosted_output_tokens(self) -> int:
        """Both the limit that is sent and the amount that is reserved, which must be the same."""
        return self.max_output_tokens or HOSTED_OUTPUT_TOKENS

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]


def _from_name(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


NamedModel = Annotated[ModelSpec, BeforeValidator(_from_name, json_schema_input_type=str | ModelSpec)]


class ModelRoles(StrictModel):
    answer: NamedModel = ModelSpec(name=LOCAL)
    critic: NamedModel = Field(default_factory=lambda roles: ModelSpec(name=_answer_name(roles)))
    """The answering model, unless given."""
    judge: NamedModel | None = None
    """Groups and grades free text by meaning. Without one, only spelling is compared."""


def _answer_name(roles: dict[str, Any]) -> str:
    return str(roles["answer"].name) if "answer" in roles else LOCAL


class SamplerOptions(StrictModel):
    chains: Annotated[int, Field(ge=1, le=MOST_CHAINS)] = 4
    warmup: Annotated[int, Field(ge=0, le=MOST_STEPS)] = 10
    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 20
    """Of one chain, after warm-up."""
    thin: Annotated[int, Field(ge=1)] = 1
    beta: Annotated[float, Field(ge=1e-9, le=1e6)] | None = None
    """1, or for a random likelihood, set from its measured noise."""
    seed: Seed = 0
    likelihood: LikelihoodName = "direct"
    moves: Weights = Field(default_factory=dict)
    warmup_moves: Weights = Field(default_factory=dict)
    """The same as `moves`, where those are given."""
    starts: Annotated[int, Field(ge=1, le=64)] = 4
    """Prior draws from which a chain with a warm-up picks its start."""
    feedback_examples: Annotated[int, Field(ge=1, le=16)] = 2
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The paper's mini-batch estimate of the likelihood, which is not exact."""
    epsilon: Annotated[float, Field(ge=1e-9, lt=0.5)] = 0.1
    """For `graded`: the likelihood of a wrong answer."""
    refresh: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """For a pipeline: the share of steps that run every stage again under the same prompts."""
    prompt_style: PromptStyle | None = None
    max_prompt_tokens: Annotated[int, Field(ge=2, le=4096)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.thin > self.steps:
            raise ValueError(
                f"thin ({self.thin}) is larger than steps ({self.steps}), which leaves no sample"
            )
        for name in self.model_fields_set & {"moves", "warmup_moves"}:
            if not any(getattr(self, name).values()):
                raise ValueError(f"{name} needs a move with a weight above 0")
        return self

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.warmup, self.steps, self.thin)

    def voters(self, count: int) -> list[tuple[int, int]]:
        """The chain and step of the sample that gives each of `count` answers."""
        kept = self.schedule.samples
        return [(chain, kept[index]) for chain, index in spread(count, self.chains, len(kept))]


class VotingOptions(StrictModel):
    samples: Samples = 10
    """The most answers that a prediction draws."""
    early_stop: bool = True

    @property
    def rule(self) -> Rule:
        return Rule(self.samples, self.early_stop)


class CalibrationOptions(StrictModel):
    fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Of the examples, which no chain sees. By default half, or all but 50 if that is more, up to 1,000."""
    max_error: Probability | None = None
    """Abstain so that at most this share of the answers is wrong."""
    delta: Probability = 0.05
    """The chance that the calibration rows mislead, and the bound fails."""
    alpha: Probability = 0.1
    """For long answers: the chance that too few of the kept claims are correct."""
    required_fraction: Fraction = 1.0
    """For long answers: the share of the kept claims that must be correct."""

    @property
    def guarantee(self) -> Guarantee:
        """As a job can give it by itself."""
        return Guarantee(self.alpha, self.required_fraction, "judge")

    @property
    def bound(self) -> Bound | None:
        return None if self.max_error is None else Bound(self.max_error, self.delta)


class Budget(StrictModel):
    """Caps on the hosted calls of all chains together."""

    max_calls: Annotated[int, Field(ge=0, le=10**15)] | None = None
    max_tokens: Annotated[int, Field(ge=0, le=10**15)] | None = None
    max_usd: Annotated[float, Field(ge=0)] | None = None

    @property
    def has_cap(self) -> bool:
        return any(cap is not None for _, cap in self)

    def shortfalls(self, calls: int, tokens: int, usd: float | None) -> list[str]:
        """A warning for each cap that these amounts would pass."""
        amounts = {"max_calls": calls, "max_tokens": tokens, "max_usd": usd or 0}
        return [
            f"budget.{name} is {cap:,}, but the job may need {round(amounts[name], 4):,}: it would stop early"
            for name, cap in self
            if cap is not None and amounts[name] > cap
        ]
