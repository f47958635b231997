"""What a fallback model adds to a fit: an early check that it answers, and its share of the budget."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.calibration.hearing import Transcript
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.systems import SystemInput
from textual_bayes.errors import ModelError
from textual_bayes.jobs.clerks import RunClerk
from textual_bayes.jobs.roles import asked_rows
from textual_bayes.jobs.rows import with_role
from textual_bayes.jobs.runs import Slice
from textual_bayes.models.chat import Usage
from textual_bayes.models.faults import blames_input
from textual_bayes.schemas.config import JobConfig
from textual_bayes.serving.build import Assembly
from textual_bayes.task.definition import Example, Parameter, Question

MOST_BUDGET = 0.6
"""The share of a cap beyond which the fallback model is given fewer fit rows."""


def fallback_warnings(config: JobConfig) -> Iterator[str]:
    if config.models.fallback is None:
        return
    if not config.calibration.promises:
        yield (
            "with no bound, the first model never abstains for being unsure, so the fallback model gets only "
            "the inputs that the first gives no answer to: set calibration.max_error"
        )
    if config.models.fallback == config.answer_model:
        yield "models.fallback is the model that answers first, so it will add little"


async def probe_fallback(assembly: Assembly) -> None:
    """Makes one call to a fallback model, so that a wrong name or key stops the job before it has spent."""
    if assembly.config.models.fallback is None:
        return
    prompts = Parameter({stage.name: "Answer the question." for stage in assembly.task.stages})
    given = SystemInput.of(Key((assembly.config.sampler.seed, "probe")), prompts, Question("Are you there?"))
    [result] = await assembly.of_fallback.system().run([given])
    if isinstance(result, ModelError) and not blames_input(result):
        raise result


class CascadeClerk(RunClerk):
    """This clerk hears the first model of a cascade, and keeps back what the fallback model will need.

    Each model's replies are kept apart, since a clerk prices the next reply by those that it has.
    """

    def __init__(self, slice_: Slice, examples: Sequence[Example]) -> None:
        super().__init__(slice_)
        config, self._whole = slice_.job.config, slice_
        self._fallbacks: Transcript = {
            place: heard
            for place, heard in self.transcript.items()
            if any(setup.role == "fallback" for setup in heard.setups)
        }
        self.transcript = {
            place: each for place, each in self.transcript.items() if place not in self._fallbacks
        }

        planned = (slice_.job.estimate.usage.get("fallback") if slice_.job.estimate else None) or Usage()
        caps = {name.removeprefix("max_"): cap for name, cap in config.budget if cap is not None}
        prices = {name: getattr(planned, name) / max(1, planned.calls) for name in caps}
        certify = len(with_role(examples, "certify"))
        rooms = [int(MOST_BUDGET * caps[name] / price) - certify for name, price in prices.items() if price]
        self.most_rows = min([asked_rows(config, examples), *(max(FEWEST_ROWS, each) for each in rooms)])
        """The fit rows that both models can be afforded for."""

        paid = sum((heard.usage for heard in self._fallbacks.values()), Usage())
        left = {
            f"max_{name}": cap - prices[name] * (self.most_rows + certify) + getattr(paid, name)
            for name, cap in caps.items()
        }
        self._slice = _under(slice_, budget=config.budget.model_copy(update=left))

    def of_fallback(self) -> RunClerk:
        """Returns the clerk that takes over once the first model has been heard."""
        models, clerk = self._whole.job.config.models, copy(self)
        swapped = models.model_copy(update={"answer": models.fallback})
        clerk._slice, clerk.transcript = _under(self._whole, models=swapped, pipeline=None), self._fallbacks
        return clerk


def _under(slice_: Slice, **changes: object) -> Slice:
    """Returns the slice with the settings by which a clerk reckons its room. The real caps still hold."""
    return replace(slice_, job=replace(slice_.job, config=slice_.job.config.model_copy(update=changes)))
