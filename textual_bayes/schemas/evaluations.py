"""The bodies of the routes for evaluations."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from textual_bayes.common.validation import StrictModel
from textual_bayes.evaluation.report import Method, Report
from textual_bayes.models.budgets import Budget
from textual_bayes.schemas.config import Instruction, Probability, Reference, Samples, Seed
from textual_bayes.schemas.examples import MOST_EXAMPLES, Examples
from textual_bayes.schemas.runs import FollowUp


class EvaluationOptions(StrictModel):
    """These options say how an evaluation is run, apart from its job and rows."""

    methods: Annotated[list[Method], Field(min_length=1, max_length=50)] | None = None
    """The methods to compare. The default is all that the job allows except `fixed`, or for long answers
    `posterior` and `fixed`."""
    samples: Samples | None = None
    """The number of answers that each method gives to a question. The default is `voting.samples`."""
    baseline_prompt: Instruction | None = None
    """The baselines' starting prompt. The default is the job's `initial_prompt`, or else a prior draw."""
    unanswerable: bool = True
    """Whether rows with a context are also asked without it, and with another's."""
    seed: Seed = 0
    against: Reference | None = None
    """Another job, to compare with this one row by row. The default `methods` are then only these two."""


class EvaluationRequest(EvaluationOptions):
    job: Reference
    examples: Annotated[Examples, Field(min_length=1)]
    calibration_examples: Examples = Field(default_factory=list)
    """Rows to calibrate each method on. Without them, each fifth of `examples` is calibrated on the rest."""
    max_error: Probability | None = None
    """The highest error rate allowed among answered inputs. The default is the job's."""
    budget: Budget = Field(default_factory=Budget)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(self.examples) + len(self.calibration_examples) > MOST_EXAMPLES:
            raise ValueError(f"examples and calibration_examples hold more than {MOST_EXAMPLES:,} rows")
        return self


class SettledOptions(EvaluationOptions):
    """These are the options with their defaults filled in. As in any reply, unknown fields are ignored."""

    model_config = ConfigDict(extra="ignore")


class Evaluation(FollowUp):
    options: SettledOptions
    prompts: dict[Method, list[dict[str, str]]] | None
    """The prompts behind each of a method's answers, by method."""
    report: Report | None
