"""Whole fits on a system that a benchmark supplies, through the product's own code and with no server."""

from dataclasses import dataclass
from functools import cache

from textual_bayes.common.seeds import Key
from textual_bayes.jobs.fit.defaults import with_defaults
from textual_bayes.jobs.fit.memory import MemoryFit
from textual_bayes.models.chat import Completion
from textual_bayes.models.metering import Meter
from textual_bayes.schemas.examples import to_examples
from textual_bayes.schemas.jobs import JobSpec
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.connections import Models
from textual_bayes.settings import Settings
from textual_bayes.task.definition import Question

RELEASED = {"decider": "agreement"}
"""This is version 0.1's way to split the rows, run the chains, vote and calibrate."""


@dataclass(frozen=True)
class Writer:
    """This prior draws evenly from some prompts. As a critic, it has nothing to say."""

    prompts: tuple

    async def complete(self, requests):
        return [Completion(Key((each.seed,)).random().choice(self.prompts or [""])) for each in requests]


@dataclass(frozen=True)
class Scripted(Assembly):
    answerer: object = None
    fallback: object = None

    def system(self, signal=None):
        return self.fallback if self.tier == "fallback" else self.answerer

    def chat(self, role, local_tokens=None):
        return Writer(self.answerer.prompts if role == "prior" else ())


@cache
def models(embedding):
    return Models(Settings() if embedding else Settings(embedding_model="none"))


def fit(system, examples, embedding=True, fallback=None, **fields):
    """Returns a finished fit. `system` has `prompts` to draw from, and a `run` that answers under them."""
    body = {"constraints": "Any.", "models": {"answer": "scripted/model"}, "demonstrations": 0} | fields
    spec = JobSpec(**body, examples=examples)
    config = with_defaults(spec, has_surrogate=False)
    fitted = MemoryFit(
        Scripted(config, models(embedding), answerer=system, fallback=fallback),
        to_examples(spec.examples, config.task),
    )
    fitted.run()
    return fitted


def predict(fitted, inputs, seed=0):
    predictor = fitted.predictor()

    async def ask():
        return [(await predictor.predict(Question(each), seed))[0] for each in inputs]

    with Meter().counting():
        return models(False).portal.run(ask())
