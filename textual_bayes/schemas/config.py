"""A job's settings: models, sampler, voting, calibration and pipeline. Defaults are stored with them."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from textual_bayes.calibration.decider import Bound, DeciderName, Guarantee, Promises
from textual_bayes.common.text import shorten
from textual_bayes.common.validation import StrictModel
from textual_bayes.ensemble.polling import Rule
from textual_bayes.ensemble.prompts import LoadSamples, WeightedPrompts
from textual_bayes.models.budgets import Budget
from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS, LikelihoodName
from textual_bayes.sampler.prior import PromptStyle
from textual_bayes.sampler.state import MoveName
from textual_bayes.schemas.examples import FilledText, Label
from textual_bayes.task.answers import ANSWER_TYPES, AnswerTypeName
from textual_bayes.task.answers.choice import Choice
from textual_bayes.task.answers.schema import MOST_FIELDS, Schema, simplified
from textual_bayes.task.definition import EXAMPLE_FIELDS, STAGE_NAME, SYSTEM, Stage, Task

LOCAL = "local"
HOSTED_OUTPUT_TOKENS = 4096
"""The default limit on a hosted model's output. Hidden reasoning counts against it."""
MOST_CHAINS = 256
MOST_STEPS = 1_000_000
MOST_ANSWERS = 200
MOST_STAGES = 16
MOST_DEMONSTRATIONS = 64
SAMPLING_ROLES = ("critic", "prior")
"""The roles whose models are called only while prompts are sampled."""
MOST_PLACEHOLDERS = 20
"""The limit for one template, as each placeholder can stand for a whole input."""
ID = re.compile(r"(job|eval|cal|lab)_[0-9a-f]{24}")
RESERVED_NAME = re.compile(r"(job|eval|cal)_[0-9a-f]{24}")
"""What a job cannot be called. The first release allowed `lab_`, and stored names are checked when read."""

Timeout = Annotated[float, Field(gt=0, le=86_400)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Samples = Annotated[int, Field(ge=1, le=MOST_ANSWERS)]
Probability = Annotated[float, Field(ge=1e-9, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Weights = dict[MoveName, Annotated[float, Field(ge=0, le=1e6)]]
Instruction = Annotated[FilledText, Field(max_length=20_000)]
Reference = Annotated[FilledText, Field(max_length=100)]
"""An id, or a job's name."""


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
        """Returns the limit that is sent. It is also the amount that is reserved, as the two must agree."""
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
    prior: NamedModel | None = None
    """Writes prompts from the constraints. By default the critic's model if that is hosted, unless a move
    needs token probabilities, and otherwise `local`."""
    fallback: NamedModel | None = Field(default=None, exclude_if=lambda model: model is None)
    """A stronger model, which gets the inputs that the first would abstain on."""


def _answer_name(roles: dict[str, Any]) -> str:
    return str(roles["answer"].name) if "answer" in roles else LOCAL


class SamplerOptions(StrictModel):
    chains: Annotated[int, Field(ge=1, le=MOST_CHAINS)] = 4
    warmup: Annotated[int, Field(ge=0, le=MOST_STEPS)] = 10
    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 20
    """The steps that each chain takes after warm-up."""
    max_steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] | None = None
    """Chains that have not converged go on up to this many steps, as far as the budget allows."""
    thin: Annotated[int, Field(ge=1)] = 1
    beta: Annotated[float, Field(ge=1e-9, le=1e6)] | None = None
    """The weight of the likelihood. By default 1, less for a learned decider, and less again if noisy."""
    seed: Seed = 0
    likelihood: LikelihoodName = "direct"
    moves: Weights = Field(default_factory=dict)
    warmup_moves: Weights = Field(default_factory=dict)
    """The weights of the moves in warm-up. By default the same as `moves`, where those are given."""
    starts: Annotated[int, Field(ge=1, le=64)] = 4
    """Prior draws from which a chain with a warm-up picks its start."""
    feedback_examples: Annotated[int, Field(ge=1, le=16)] = 2
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The paper's mini-batch estimate of the likelihood, which is not exact."""
    epsilon: Annotated[float, Field(ge=1e-9, lt=0.5)] = 0.1
    """For `graded`, and for any likelihood under a learned decider: the likelihood of a wrong answer."""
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

    def weighted_prompts(self, load: LoadSamples) -> WeightedPrompts:
        """Returns the samples that these chains keep, which `load` finds."""
        return WeightedPrompts(self.chains, self.schedule.samples, load)


class VotingOptions(StrictModel):
    samples: Samples = 10
    """The most answers that a prediction draws."""
    early_stop: bool = True

    @property
    def rule(self) -> Rule:
        return Rule(self.samples, self.early_stop)


class CalibrationOptions(StrictModel):
    fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of examples that no chain sees. Under a bound, these rows certify it, and half is usual."""
    max_error: Probability | None = None
    """Abstain so that at most this share of the answers is wrong."""
    max_miss: Annotated[dict[Label, Probability], Field(max_length=20)] | None = None
    """For some choices: abstain so that at most this share of their inputs is answered with another."""
    delta: Probability = 0.05
    """The chance that the calibration rows mislead, and the bound fails."""
    alpha: Probability = 0.1
    """For long answers: the chance that too few of the kept claims are correct."""
    required_fraction: Fraction = 1.0
    """For long answers: the share of the kept claims that must be correct."""

    @property
    def guarantee(self) -> Guarantee:
        """Returns the guarantee that a job can give by itself, from its judge's labels."""
        return Guarantee(self.alpha, self.required_fraction, "judge")

    @property
    def bound(self) -> Bound | None:
        return None if self.max_error is None else Bound(self.max_error, self.delta)

    @property
    def promises(self) -> Promises:
        misses = {label: Bound(rate, self.delta) for label, rate in sorted((self.max_miss or {}).items())}
        return Promises(self.bound, misses)


class StageSpec(StrictModel):
    name: Annotated[str, Field(pattern=f"^{STAGE_NAME}$")]
    constraints: Instruction | None = None
    """What a good prompt for this stage says."""
    initial_prompt: Instruction | None = None
    fixed: bool = False
    """Keep `initial_prompt` as it is."""
    input: Instruction | None = None
    """Its user message, which can name `{input}`, `{context}` and earlier stages."""
    model: NamedModel | None = None
    """`models.answer`, unless given."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name in EXAMPLE_FIELDS:
            raise ValueError(f"a stage cannot be called {self.name!r}, which is a field of the examples")
        if self.fixed and self.initial_prompt is None:
            raise ValueError(f"the stage {self.name!r} is fixed, so it needs an initial_prompt")
        if not self.fixed and self.constraints is None:
            raise ValueError(f"the stage {self.name!r} needs constraints, unless it is fixed")
        return self

    @property
    def stage(self) -> Stage:
        return Stage(self.name, self.input)


def _check_order(specs: Sequence[StageSpec]) -> Sequence[StageSpec]:
    stages, names = [spec.stage for spec in specs], [spec.name for spec in specs]
    for index, stage in enumerate(stages):
        if stage.name in names[:index]:
            raise ValueError(f"two stages are called {stage.name!r}")
        if len(stage.reads) > MOST_PLACEHOLDERS:
            raise ValueError(f"the input of {stage.name!r} has more than {MOST_PLACEHOLDERS} placeholders")
        for name in stage.reads:
            if name not in (*EXAMPLE_FIELDS, *names[:index]):
                raise ValueError(f"the input of {stage.name!r} names {_unusable(shorten(name, 60), names)}")
    if all(spec.fixed for spec in specs):
        raise ValueError("every stage is fixed, which leaves no prompt to sample")
    return specs


def _unusable(name: str, stages: Sequence[str]) -> str:
    if name in stages:
        return f"{{{name}}}, which has not run yet"
    return f"{{{name}}}, which is no stage (write {{{{{name}}}}} for the text itself)"


Stages = Annotated[list[StageSpec], Field(min_length=1, max_length=MOST_STAGES), AfterValidator(_check_order)]


def _check_name(name: str) -> str:
    if "/" in name or not name.isprintable() or name != name.strip() or not name.strip("."):
        raise ValueError("must be printable, without a slash or spaces at its ends, and not only dots")
    if RESERVED_NAME.fullmatch(name):
        raise ValueError("must not look like an id")
    return name


Name = Annotated[Reference, AfterValidator(_check_name)]


def as_schema(schema: Any) -> Any:
    """Returns the JSON Schema of a Pydantic model, and anything else as it is."""
    return (
        schema.model_json_schema() if isinstance(schema, type) and issubclass(schema, BaseModel) else schema
    )


def _check_schema(schema: Schema) -> Schema:
    simplified(schema)
    return schema


class JobConfig(StrictModel):
    """A job's config is all of the job but its examples."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    name: Name | None = None
    promote: bool | None = None
    """Whether the job takes its name when it succeeds. By default it does, unless it falls short."""
    objective: Literal["labels", "prior", "claims"] = "labels"
    """`prior` needs no examples, and `claims`, for long answers, needs no targets."""
    prompt: Annotated[FilledText, Field(max_length=200_000)] | None = None
    """Your own prompt, which opens every answering call. With `constraints`, sampled text follows it."""
    constraints: Instruction | None = None
    """What a good prompt says, in free text."""
    initial_prompt: Instruction | None = None
    """A prompt for some chains to start from, which they may leave."""
    pipeline: Stages | None = None
    """For a system of several calls, in place of `constraints` and `initial_prompt`."""
    choices: Annotated[list[Label], Field(min_length=2, max_length=500)] | None = None
    answer_type: AnswerTypeName | None = None
    """`object` with `schema`, `choice` with `choices`, `number` if every target is one, and otherwise `text`.
    With `set`, an answer is any number of the `choices`."""
    # Pydantic's models have a method called `schema`.
    object_schema: Annotated[Schema, BeforeValidator(as_schema), AfterValidator(_check_schema)] | None = (
        Field(default=None, alias="schema")
    )
    """A JSON Schema for an object, which each target and each answer then is."""
    ordered: bool = False
    """Whether the `choices` are a scale, in the order given."""
    tolerance: Annotated[int, Field(ge=0, le=500)] = 0
    """On a scale, how many steps an answer may be from its target and still be right."""
    structured_output: bool | None = None
    """Whether a hosted model is sent a schema for its reply. By default it is, for an object, a set or
    choices, unless it must have room to reason in the reply."""
    unanswerable: Annotated[Label, Field(max_length=100)] | None = None
    """The target of a question that its context does not answer. To give this answer is to abstain."""
    decider: DeciderName | None = None
    """`learned` where there are enough rows, and otherwise `agreement`, which is a plain vote."""
    demonstrations: Annotated[int, Field(ge=0, le=MOST_DEMONSTRATIONS)] | None = None
    """How many labelled rows a prompt shows. By default the fit rows decide."""
    models: ModelRoles = Field(default_factory=ModelRoles)
    sampler: SamplerOptions = Field(default_factory=SamplerOptions)
    voting: VotingOptions = Field(default_factory=VotingOptions)
    calibration: CalibrationOptions = Field(default_factory=CalibrationOptions)
    budget: Budget = Field(default_factory=Budget)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if not (self.pipeline or self.constraints or self.prompt):
            raise ValueError("constraints: Field required, unless there is a pipeline or a prompt")
        if self.prompt and self.pipeline:
            raise ValueError("prompt: in a pipeline, give it as the initial_prompt of a stage that is fixed")
        if self.initial_prompt and self.is_prompt_alone:
            raise ValueError("initial_prompt: without constraints, no text is sampled after the prompt")
        if self.is_long and (self.unanswerable or self.demonstrations or self.decider == "learned"):
            raise ValueError("unanswerable, demonstrations and a learned decider are for short answers")
        if self.pipeline and (self.constraints or self.initial_prompt):
            raise ValueError("pipeline: give constraints and initial_prompt in its stages, and not beside it")
        if self.objective == "claims" and (self.choices or self.answer_type not in (None, "long")):
            raise ValueError("the claims objective is for long answers, without choices")
        if self.objective == "labels" and self.answer_type == "long":
            raise ValueError("answer_type: 'long' needs the objective claims or prior")
        if self.is_long and self.calibration.max_error:
            raise ValueError("calibration.max_error is for short answers: give calibration.alpha")
        if not self.is_long and self.calibration.guarantee != CalibrationOptions().guarantee:
            raise ValueError(
                "calibration.alpha and required_fraction are for long answers: give calibration.max_error"
            )
        return self

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.answer_type is not None and (self.answer_type in ("choice", "set")) != bool(self.choices):
            raise ValueError(
                "answer_type: 'choice' goes with choices, as does 'set', and the other types without"
            )
        seen: dict[str, str] = {}
        for choice in self.choices or ():
            key = Choice().key(choice)
            if key in seen:
                raise ValueError(f"choices: {seen[key]!r} and {choice!r} cannot be told apart in a reply")
            seen[key] = choice
        for label in self.calibration.max_miss or ():
            if label not in (self.choices or ()):
                raise ValueError(f"calibration.max_miss: {shorten(label, 80)!r} is not one of the choices")
        return self

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        has_schema = self.object_schema is not None
        if self.answer_type == "object" and not has_schema:
            raise ValueError("answer_type: 'object' needs a schema")
        if has_schema and (self.choices or self.is_long or self.answer_type not in (None, "object")):
            raise ValueError("schema: it makes the answer an object, so give no choices and no other type")
        if self.answer_type == "set" and len(self.choices or ()) > MOST_FIELDS:
            raise ValueError(f"choices: a set can have at most {MOST_FIELDS}")
        if self.has_fields and self.unanswerable:
            raise ValueError("unanswerable: an object says so with null fields, and a set by being empty")
        if self.ordered and (not self.choices or self.has_fields):
            raise ValueError("ordered: it is for choices of which the answer is one")
        if self.tolerance and not (self.ordered and self.tolerance < len(self.choices or ()) - 1):
            raise ValueError("tolerance: it needs ordered choices, of which some are further apart than that")
        if self.calibration.max_miss and (self.has_fields or self.tolerance):
            raise ValueError("calibration.max_miss is for one choice, without a tolerance: give max_error")
        return self

    @model_validator(mode="after")
    def _check_fallback(self) -> Self:
        if (fallback := self.models.fallback) is None:
            return self
        if fallback.is_local:
            raise ValueError("models.fallback: it must be a hosted model, as PROVIDER/MODEL")
        if self.is_long:
            raise ValueError("models.fallback is for short answers, as a long one drops claims instead")
        if self.has_fields:
            raise ValueError(
                "models.fallback is not supported for an object or a set, whose fields abstain one by one"
            )
        return self

    @property
    def tier_models(self) -> tuple[str, str]:
        """Returns the names of the first model and of the fallback, for a job that has one."""
        return self.answer_model.name, self.roles["fallback"].name

    @property
    def has_fields(self) -> bool:
        return self.object_schema is not None or self.answer_type == "set"

    @property
    def stages(self) -> list[StageSpec]:
        """Returns the pipeline's stages, or the one stage of a job with one prompt."""
        return self.pipeline or [
            StageSpec.model_construct(
                name=SYSTEM,
                constraints=self.constraints,
                initial_prompt=self.initial_prompt,
                fixed=self.is_prompt_alone,
            )
        ]

    @property
    def task(self) -> Task:
        choices, marker = tuple(self.choices or ()), self.unanswerable
        if choices and marker:  # It is one of the choices, in their spelling.
            marker = Choice(choices).accepts(marker) or marker
            choices = tuple(dict.fromkeys([*choices, marker]))
        stages = tuple(each.stage for each in self.stages)
        is_set = self.answer_type == "set"
        return Task(
            self.answer_type or "text",
            () if is_set else choices,
            stages,
            self.prompt or "",
            unanswerable=marker,
            schema=json.dumps(self.object_schema) if self.object_schema else None,
            labels=choices if is_set else (),
            tolerance=self.tolerance if self.ordered else None,
            # A job with no decider is from the first release, and keeps the words that it was fitted with.
            quotes_choices=bool(self.decider) and not is_set and any("," in each for each in choices),
        )

    @property
    def is_prompt_alone(self) -> bool:
        """Says whether the user's own prompt is all the text there is, so that none is sampled."""
        return bool(self.prompt) and not self.constraints

    @property
    def is_learned(self) -> bool:
        return self.decider == "learned"

    @property
    def takes_lessons(self) -> bool:
        """Says whether a hosted critic studies the shown rows, for the prior and the committee."""
        has_critic = self.has_hosted_prior and not self.models.critic.is_local
        return has_critic and self.is_learned and self.is_scored and self.pipeline is None

    @property
    def has_hosted_prior(self) -> bool:
        return self.models.prior is not None and not self.models.prior.is_local

    @property
    def is_long(self) -> bool:
        return self.objective == "claims" or ANSWER_TYPES[self.answer_type or "text"].is_long

    @property
    def has_noisy_scores(self) -> bool:
        """Says whether the same prompts can score differently twice."""
        options = self.sampler
        return options.likelihood in ANSWERING_LIKELIHOODS or bool(options.batch_size) or len(self.stages) > 1

    @property
    def draws(self) -> int:
        """Returns the most answers drawn for one question. A long answer comes on top of its alternatives."""
        return self.voting.samples + self.is_long

    @property
    def answer_model(self) -> ModelSpec:
        return self.stages[-1].model or self.models.answer

    @property
    def roles(self) -> dict[str, ModelSpec]:
        """Returns the models that the job calls, by the names under which their usage is counted."""
        earlier = {stage_role(each.name): each.model or self.models.answer for each in self.stages[:-1]}
        judge = self.models.judge or (ModelSpec(name=self.models.critic.name) if self.is_long else None)
        return (
            earlier
            | {"answer": self.answer_model, "critic": self.models.critic}
            | ({"judge": judge} if judge else {})
            | ({"prior": self.models.prior} if self.models.prior else {})
            | ({"fallback": self.models.fallback} if self.models.fallback else {})
        )

    def surrogate_uses(self) -> list[str]:
        """Returns the settings for which the job needs the surrogate."""
        models = self.model_places(answering_only=self.is_prompt_alone)
        if self.stages[-1].model and all(each.model for each in self.stages):
            del models["models.answer"]
        uses = [f"{place} is 'local'" for place, model in models.items() if model.is_local]
        if self.models.prior is None and not self.is_prompt_alone:
            uses.append("models.prior is 'local'")
        if self.is_scored and self.sampler.likelihood != "graded":
            uses.append(f"sampler.likelihood is {self.sampler.likelihood!r}")
        return uses

    @property
    def is_scored(self) -> bool:
        """Says whether the chains score any rows."""
        return self.objective != "prior" and not self.is_prompt_alone

    def model_places(self, answering_only: bool = False) -> dict[str, ModelSpec]:
        """Returns the job's models by the field that names each."""
        without = SAMPLING_ROLES if answering_only else ()
        own = {f"pipeline[{index}].model": each.model for index, each in enumerate(self.stages) if each.model}
        named = dict(self.models) | {"judge": self.roles.get("judge")}
        return own | {
            f"models.{role}": model for role, model in named.items() if model and role not in without
        }


def stage_role(name: str) -> str:
    return f"stage:{name}"
