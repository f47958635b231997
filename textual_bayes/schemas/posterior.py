"""The portable form of a job's result. The only examples that it holds are its demonstrations."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, model_validator

from textual_bayes.calibration.decider import Calibration, Curve
from textual_bayes.calibration.learned import LearnedDecider
from textual_bayes.common.text import UNSTORABLE
from textual_bayes.common.validation import StrictModel
from textual_bayes.sampler.diagnostics import Diagnostics
from textual_bayes.sampler.prior import PromptStyle
from textual_bayes.schemas.config import MOST_DEMONSTRATIONS, JobConfig
from textual_bayes.schemas.examples import Text
from textual_bayes.surrogate.interface import SurrogateInfo
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Example, Parameter, ReplyFormat

VERSION: Final = 2
SINCE_VERSION_1: Final[dict[str, Any]] = {
    "config": {
        **dict.fromkeys(["prompt", "unanswerable", "decider", "demonstrations"], True),
        **dict.fromkeys(["object_schema", "ordered", "tolerance", "structured_output"], True),
        "models": {"prior"},
        "sampler": {"max_steps"},
        "calibration": {"max_miss"},
    },
    "calibration": {"misses", "committee", "gains", "warnings", "conditions", "fields", "cascade"},
    "chains": {"__all__": {"demonstrations"}},
    **dict.fromkeys(["labelled_rows", "own_format", "lessons", "decider"], True),
}
"""The fields that version 1 lacks. A job from that time is still exported without them."""
MOST_TEXT = 256 * 2**20
"""The most characters in all samples. A small file could otherwise repeat a huge prompt a million times."""

_WEIGHTS: Final[dict[str, Any]] = {"classifier": {"weights"}}

Count = Annotated[int, Field(ge=0, lt=2**31)]


class ChainSamples(StrictModel):
    """Each list but the last has one entry for each of the chain's samples."""

    prompt: Annotated[list[Count], Field(fail_fast=True)]
    """Indices into the posterior's `prompts`."""
    log_likelihood: Annotated[list[float], Field(fail_fast=True)]
    length: Annotated[list[Count], Field(fail_fast=True)]
    demonstrations: Annotated[list[Count], Field(fail_fast=True)] = Field(default_factory=list)
    """The numbers of the `labelled_rows` that the samples show, one sample after another."""


class PosteriorDocument(StrictModel):
    format: Literal["textual-bayes-posterior"]
    version: Literal[1, 2]
    config: JobConfig
    surrogate: SurrogateInfo | None
    beta: Annotated[float, Field(gt=0)]
    prompt_style: PromptStyle
    max_prompt_tokens: Count
    inexact_reason: Text | None
    diagnostics: Diagnostics | None
    calibration: Calibration | None = None
    prompts: dict[str, Annotated[list[Text], Field(fail_fast=True)]]
    """The texts of the distinct samples, by prompt name."""
    chains: list[ChainSamples]
    labelled_rows: list[Example] = Field(default_factory=list)
    """The user's rows that prompts show as demonstrations. Guard an export that has any as you do them."""
    own_format: ReplyFormat | None = None
    lessons: Text = ""
    decider: LearnedDecider | None = None

    @property
    def demonstration_count(self) -> int:
        return len(self.chains[0].demonstrations) // len(self.chains[0].prompt)

    def sample(self, chain: int, index: int) -> Parameter:
        own, count = self.chains[chain], self.demonstration_count
        prompts = {name: texts[own.prompt[index]] for name, texts in self.prompts.items()}
        rows = own.demonstrations[index * count : (index + 1) * count]
        return Parameter(prompts, tuple(self._shown[row] for row in rows))

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=SINCE_VERSION_1 if self.version == 1 else None)

    @cached_property
    def _shown(self) -> dict[int, Example]:
        return {example.row: example for example in self.labelled_rows}

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > VERSION:
            raise ValueError(
                f"this posterior is newer than version {VERSION}: upgrade textual-bayes to import it"
            )
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        options = self.config.sampler
        names = [stage.name for stage in self.config.stages]
        if self.prompts.keys() != set(names) or len(set(map(len, self.prompts.values()))) != 1:
            raise ValueError(
                f"prompts: must hold {', '.join(map(repr, names))}, with as many texts each, and no more"
            )
        if self.config.answer_type is None:
            raise ValueError("config.answer_type: Field required")
        if len(self.chains) != options.chains:
            raise ValueError(f"chains: {len(self.chains)} are here, but config.sampler has {options.chains}")
        sizes = [sum(map(len, texts)) for texts in zip(*self.prompts.values(), strict=True)]
        count = len(options.schedule.samples)
        for index, chain in enumerate(self.chains):
            if {len(chain.prompt), len(chain.log_likelihood), len(chain.length)} != {count}:
                raise ValueError(f"chains[{index}]: config.sampler calls for {count:,} samples in each list")
            if max(chain.prompt) >= len(sizes):
                raise ValueError(f"chains[{index}].prompt: {max(chain.prompt)} is past the last prompt")
        if sum(sizes[prompt] for chain in self.chains for prompt in chain.prompt) > MOST_TEXT:
            raise ValueError(f"the samples hold more than the limit of {MOST_TEXT:,} characters")
        if not self.config.prompt and not all(
            text.strip() for texts in self.prompts.values() for text in texts
        ):
            raise ValueError("prompts: must not be blank")
        for field in ("surrogate", "diagnostics", "calibration", "labelled_rows", "own_format", "decider"):
            if not _is_storable(
                self.model_dump(include={field}, exclude={"decider": _WEIGHTS | {"fallback": _WEIGHTS}})
            ):
                raise ValueError(f"{field} holds a character that is not text")
        if fault := self._demonstrations_fault():
            raise ValueError(f"labelled_rows: {fault}")
        if (self.decider is None) != (self.calibration is None or self.calibration.committee is None):
            raise ValueError("decider: it must be here if, and only if, the calibration has a committee")
        if fault := self._targets_fault():
            raise ValueError(f"labelled_rows: {fault}")
        if self.decider and (fault := self.decider.fault(self.config.task)):
            raise ValueError(f"decider: {fault}")
        has_fallback = self.config.models.fallback is not None
        if self.decider and (self.decider.fallback is not None) != has_fallback:
            raise ValueError("decider: it must have a fallback if, and only if, config.models has one")
        if self.calibration and (fault := _calibration_fault(self.calibration, self.config)):
            raise ValueError(f"calibration: {fault}")
        return self

    def _targets_fault(self) -> str | None:
        answer_type = self.config.task.answer_type
        shown = [
            each
            for member in (self.decider.members if self.decider else ())
            for each in member.demonstrations
        ]
        for example in [*self.labelled_rows, *shown] if self.config.has_fields else ():
            if not all(answer_type.accepts(target) == target for target in example.targets):
                return f"the target of row {example.row} is not {answer_type.description}"
        return None

    def _demonstrations_fault(self) -> str | None:
        size = self.demonstration_count * len(self.chains[0].prompt)
        if len(self._shown) < len(self.labelled_rows) or not all(0 < row < 2**31 for row in self._shown):
            return "each needs a number of its own"
        if not all(example.targets and example.role == "shown" for example in self.labelled_rows):
            return "each needs a target, and the role 'shown'"
        if self.demonstration_count > MOST_DEMONSTRATIONS or any(
            len(chain.demonstrations) != size or not self._shown.keys() >= set(chain.demonstrations)
            for chain in self.chains
        ):
            return f"every sample must show the same number of them, and at most {MOST_DEMONSTRATIONS}"
        return None


def _calibration_fault(calibration: Calibration, config: JobConfig) -> str | None:
    curve, bound, guarantee = calibration.curve, calibration.bound, calibration.guarantee
    if calibration.rule != config.voting.rule:
        return "it was made under another rule than config.voting"
    if config.is_long != (guarantee is not None) or (guarantee and curve):
        return "long answers have a `guarantee`, and short ones a `curve`"
    if guarantee:
        valid = 1e-9 <= guarantee.alpha < 1 and 0 < guarantee.required_fraction <= 1
        return None if valid and not bound else "the guarantee's numbers must lie between 0 and 1"
    if calibration.calibrated != (curve is not None) or (bound and not curve):
        return "`calibrated`, `curve` and `bound` do not agree"
    if not calibration.misses.keys() <= set(config.choices or ()):
        return "`misses` names a label that is not a choice"
    bounds = [*filter(None, [bound]), *calibration.promises.misses.values()]
    if not all(1e-9 <= each.max_error < 1 and 1e-9 <= each.delta < 1 for each in bounds):
        return "the bound's numbers must lie between 0 and 1"
    answer_type = config.task.answer_type
    if calibration.fields.keys() != set(
        answer_type.names if curve and isinstance(answer_type, Structured) else ()
    ):
        return "`fields` must be those of the answer"
    cascade = calibration.cascade
    if (cascade is not None) != bool(curve and config.models.fallback):
        return "it must have a `cascade` if, and only if, it is calibrated and config.models has a fallback"
    curves = [
        curve,
        cascade.curve if cascade else None,
        *(each.curve for each in calibration.fields.values()),
    ]
    if not all(map(_is_rising, filter(None, curves))):
        return "the curve must have as many agreements as confidences, each rising from 0 to 1"
    return None


def _is_rising(curve: Curve) -> bool:
    return 0 < len(curve.agreement) == len(curve.confidence) and all(
        a <= b for axis in (curve.agreement, curve.confidence) for a, b in pairwise((0, *axis, 1))
    )


def _is_storable(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_storable([*value, *value.values()])
    if isinstance(value, list | tuple):
        return all(map(_is_storable, value))
    return not (isinstance(value, str) and UNSTORABLE.search(value))
