"""How well prompts explain examples. Every log-likelihood is at most 0, which early rejection relies on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, Literal, Protocol, TypeVar

import numpy as np

from textual_bayes.chat import Chat
from textual_bayes.ensemble.choices import score_choices
from textual_bayes.ensemble.grading import grade
from textual_bayes.ensemble.systems import Reply, Run, System
from textual_bayes.errors import ModelError, ModelRefused, require
from textual_bayes.keys import Key
from textual_bayes.surrogate.interface import ScoreRequest, Surrogate, clamp_logprob
from textual_bayes.task import Example, Prompts, Task, answer_prefill
from textual_bayes.text import shorten

T = TypeVar("T")

LikelihoodName = Literal["direct", "reasoned", "graded"]

REASONING_CHARACTERS = 6000


class Likelihood(Protocol):
    random: ClassVar[bool]
    """Whether the same prompts can score differently twice."""

    def __call__(self, key: Key, prompts: Prompts, examples: Sequence[Example]) -> list[float]: ...


@dataclass(frozen=True)
class Direct:
    """The surrogate's log-probability of the target."""

    task: Task
    surrogate: Surrogate
    random: ClassVar[bool] = False

    def __call__(self, key: Key, prompts: Prompts, examples: Sequence[Example]) -> list[float]:
        return _score_targets(self.task, self.surrogate, prompts, examples, [""] * len(examples))


@dataclass(frozen=True)
class Reasoned:
    """The paper's: the answering model reasons, and the surrogate scores the target after that reasoning."""

    task: Task
    surrogate: Surrogate
    system: System
    reasoning_characters: int = REASONING_CHARACTERS
    """How much of the reasoning the surrogate reads. The middle of a longer one is left out."""
    random: ClassVar[bool] = True

    def __call__(self, key: Key, prompts: Prompts, examples: Sequence[Example]) -> list[float]:
        replies = run_examples(self.system, key, prompts, examples)
        reasonings = [shorten(reply.reasoning, self.reasoning_characters) for reply in replies]
        return _score_targets(self.task, self.surrogate, prompts, examples, reasonings)


@dataclass(frozen=True)
class Graded:
    """Grades the real system's answer, as a label that is itself wrong with probability `epsilon`."""

    task: Task
    system: System
    epsilon: float = 0.1
    random: ClassVar[bool] = True

    def __call__(self, key: Key, prompts: Prompts, examples: Sequence[Example]) -> list[float]:
        replies = run_examples(self.system, key, prompts, examples)
        return [
            math.log(self.epsilon + (1 - 2 * self.epsilon) * grade(reply.answer, example, self.task))
            for reply, example in zip(replies, examples, strict=True)
        ]


def run_examples(system: System, key: Key, prompts: Prompts, examples: Sequence[Example]) -> list[Reply]:
    """Run the system on each example. A failed call is raised: it never counts as a wrong answer."""
    replies = system.run([Run(key.fold(example.row), prompts, example.question) for example in examples])
    return require(map(_naming_row, replies, examples))


def _score_targets(
    task: Task, surrogate: Surrogate, prompts: Prompts, examples: Sequence[Example], reasonings: Sequence[str]
) -> list[float]:
    openings = [
        (task.chat(prompts, example.question), answer_prefill(reasoning))
        for example, reasoning in zip(examples, reasonings, strict=True)
    ]
    if task.choices:
        results = score_choices(surrogate, task.choices, openings)
    else:
        results = _score_texts(surrogate, examples, openings)
    return [
        clamp_logprob(float(np.logaddexp.reduce([logprobs[target] for target in example.targets])))
        for logprobs, example in zip(require(map(_naming_row, results, examples)), examples, strict=True)
    ]


def _score_texts(
    surrogate: Surrogate, examples: Sequence[Example], openings: Sequence[tuple[Chat, str]]
) -> list[dict[str, float] | ModelError]:
    requests = [
        ScoreRequest(messages=chat, prefill=prefill, text=f" {target}", stop="turn")
        for example, (chat, prefill) in zip(examples, openings, strict=True)
        for target in example.targets
    ]
    scored = iter(surrogate.score(requests))
    results: list[dict[str, float] | ModelError] = []
    for example in examples:
        try:
            own = require(list(islice(scored, len(example.targets))))
            results.append({target: each.logprob for target, each in zip(example.targets, own, strict=True)})
        except ModelError as error:
            results.append(error)
    return results


def _naming_row(result: T | ModelError, example: Example) -> T | ModelError:
    return ModelRefused(f"row {example.row}: {result}") if isinstance(result, ModelRefused) else result
