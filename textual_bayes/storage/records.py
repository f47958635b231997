"""What the stores hand out: snapshots, never live rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from textual_bayes.sampler.prior import PromptStyle
from textual_bayes.sampler.state import Prompt
from textual_bayes.schemas.replies import Status
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.surrogate.interface import SurrogateInfo

Stage = Literal["prepare", "sample", "summarise"]
STAGES: tuple[Stage, ...] = ("prepare", "sample", "summarise")


class Unit(NamedTuple):
    """Something that one worker does at a time. In the `sample` stage, `part` is the chain."""

    job_id: str
    stage: Stage
    part: int


@dataclass(frozen=True)
class Plan:
    """What a job can only settle by asking its models. It is settled once, for all chains."""

    surrogate: SurrogateInfo
    prompt_style: PromptStyle
    max_prompt_tokens: int
    beta: float
    initial_prompts: dict[str, Prompt]


@dataclass(frozen=True)
class Payer:
    """The key that work is charged to: its name, never the key itself."""

    name: str
    daily_usd: float | None


@dataclass(frozen=True)
class StoredJob:
    id: str
    status: Status
    config: JobConfig
    plan: Plan | None
    payer: Payer | None
