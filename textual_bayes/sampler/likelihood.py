"""How well prompts explain examples. Every log-likelihood is at most 0, which early rejection relies on."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar, Literal, Protocol, TypeVar

import numpy as np

from textual_bayes.common.seeds import Key
from textual_bayes.common.text import shorten
from textual_bayes.ensemble.systems import Opening, Reply, System, SystemInput, score_choices
from textual_bayes.errors import ModelError, ModelRefused, require
from textual_bayes.surrogate.interface import ScoreRequest, Surrogate, clamp_logprob
from textual_bayes.task.definition import Example, Parameter, Question, Task, answer_prefill

T = TypeVar("T")

LikelihoodName = Literal["direct", "verbatim", "reasoned", "graded"]
ANSWERING_LIKELIHOODS = ("reasoned", "graded")
"""The likelihoods that call the answering model, and so are random."""

Grader = Callable[[Key, Sequence[Reply], Sequence[Example]], Awaitable[list[float]]]
"""A function that returns how good each reply is, from 0 to 1."""

SCORES_AT_ONCE = 1024
"""Building and reading more requests than this in one go would hold up the event loop."""

QUOTED_CHARACTERS = 6000
"""How much the surrogate reads of the reasoning, and of all earlier stages' outputs together."""


class Likelihood(Protocol):
    random: ClassVar[bool]
    """Whether the same prompts can score differently twice."""

    async def __call__(self, key: Key, parameter: Parameter, examples: Sequence[Example]) -> list[float]: ...


@dataclass(frozen=True)
class Direct:
    """This likelihood is the surrogate's log-probability of the target."""

    task: Task
    surrogate: Surrogate
    characters: int = QUOTED_CHARACTERS
    normalise: bool = True
    """Whether to normalise over the choices. If not, a prompt also pays for replies that are none of them."""
    most_choices: int | None = None
    """If there are more choices than this, a row's targets are set against the same few others each time."""
    epsilon: float | None = None
    """If given, the probability is a grade, as by `Graded`, per token of a text or bit of a choice.

    No one row can then outweigh the others, which would freeze a chain on the prompt that happens to suit it.
    """
    random: ClassVar[bool] = False

    async def __call__(self, key: Key, parameter: Parameter, examples: Sequence[Example]) -> list[float]:
        return await self.after([""] * len(examples), parameter, examples)

    async def after(
        self, reasonings: Sequence[str], parameter: Parameter, examples: Sequence[Example]
    ) -> list[float]:
        """Returns each target's log-probability when it follows the given reasoning."""
        size, scores = max(1, SCORES_AT_ONCE // (len(self.task.choices) or 1)), []
        for start in range(0, len(examples), size):
            scores += await self._score(
                reasonings[start : start + size], parameter, examples[start : start + size]
            )
        return scores

    async def _score(
        self, reasonings: Sequence[str], parameter: Parameter, examples: Sequence[Example]
    ) -> list[float]:
        openings = [
            Opening(
                self.task.chat(
                    parameter.prompts,
                    _abridged(example.question, self.characters),
                    None,
                    parameter.demonstrations,
                ),
                answer_prefill(shorten(reasoning, self.characters)),
                self._shortlist(example),
            )
            for example, reasoning in zip(examples, reasonings, strict=True)
        ]
        if self.task.choices:
            results = await score_choices(self.surrogate, self.task.choices, openings, self.normalise)
        else:
            results = await _score_texts(self.surrogate, self.task, examples, openings, bool(self.epsilon))
        return [
            self._total(logprobs, example.targets)
            for logprobs, example in zip(require(map(naming_row, results, examples)), examples, strict=True)
        ]

    def _total(self, logprobs: dict[str, float], targets: Sequence[str]) -> float:
        """Returns a row's log-likelihood, given the log-probability of each choice or accepted target."""
        if self.epsilon and not self.task.choices:
            return _noisy_label(math.exp(max(logprobs.values())), self.epsilon)
        if self.epsilon and self.normalise:
            logprobs = _per_bit(logprobs)
        total = clamp_logprob(float(np.logaddexp.reduce([logprobs[target] for target in targets])))
        return _noisy_label(math.exp(total), self.epsilon) if self.epsilon else total

    def _shortlist(self, example: Example) -> tuple[str, ...]:
        if self.most_choices is None or len(self.task.choices) <= self.most_choices:
            return ()
        others = Key(("shortlist", example.row)).random().sample(self.task.choices, self.most_choices)
        return tuple(dict.fromkeys([*example.targets, *others]))[
            : max(self.most_choices, len(example.targets))
        ]


@dataclass(frozen=True)
class Reasoned:
    """This is the paper's likelihood: the answering model reasons, then the surrogate scores the target."""

    direct: Direct
    system: System
    random: ClassVar[bool] = True

    async def __call__(self, key: Key, parameter: Parameter, examples: Sequence[Example]) -> list[float]:
        replies = await run_examples(self.system, key, parameter, examples)
        return await self.direct.after([reply.reasoning for reply in replies], parameter, examples)


@dataclass(frozen=True)
class Graded:
    """This likelihood grades the system's real answer, by a label that is wrong with chance `epsilon`."""

    task: Task
    system: System
    epsilon: float = 0.1
    grader: Grader | None = None
    """Grades the replies, in place of comparing each answer with its targets."""
    random: ClassVar[bool] = True

    async def __call__(self, key: Key, parameter: Parameter, examples: Sequence[Example]) -> list[float]:
        replies = await run_examples(self.system, key, parameter, examples)
        if self.grader:
            grades = await self.grader(key.fold("grade", examples[0].row), replies, examples)
        else:
            grades = [
                self.task.answer_type.grade(reply.answer, row.targets)
                for reply, row in zip(replies, examples, strict=True)
            ]
        return [_noisy_label(each, self.epsilon) for each in grades]


def _per_bit(logprobs: dict[str, float]) -> dict[str, float]:
    """Tempers the choices' probabilities by the bits in an answer, which leaves two choices as they are."""
    scaled = np.array(list(logprobs.values())) / math.log2(max(2, len(logprobs)))
    return dict(zip(logprobs, (scaled - np.logaddexp.reduce(scaled)).tolist(), strict=True))


def _noisy_label(grade: float, epsilon: float) -> float:
    return math.log(epsilon + (1 - 2 * epsilon) * grade)


async def run_examples(
    system: System, key: Key, parameter: Parameter, examples: Sequence[Example]
) -> list[Reply]:
    """Returns the system's reply to each example. A failed call is raised, and never counts as wrong."""
    inputs = [SystemInput.of(key.fold(example.row), parameter, example.question) for example in examples]
    replies = await system.run(inputs)
    return require(map(naming_row, replies, examples))


def _abridged(question: Question, characters: int) -> Question:
    if not question.outputs:
        return question
    each = max(20, characters // len(question.outputs))
    return replace(question, outputs={name: shorten(text, each) for name, text in question.outputs.items()})


async def _score_texts(
    surrogate: Surrogate,
    task: Task,
    examples: Sequence[Example],
    openings: Sequence[Opening],
    per_token: bool,
) -> list[dict[str, float] | ModelError]:
    requests = [
        ScoreRequest(messages=chat, prefill=prefill, text=f" {task.answer_type.written(target)}", stop="turn")
        for example, (chat, prefill, _) in zip(examples, openings, strict=True)
        for target in example.targets
    ]
    scored = iter(await surrogate.score(requests))
    results: list[dict[str, float] | ModelError] = []
    for example in examples:
        try:
            own = require(list(islice(scored, len(example.targets))))
            logprobs = [each.logprob / (len(each.tokens) if per_token else 1) for each in own]
            results.append(dict(zip(example.targets, logprobs, strict=True)))
        except ModelError as error:
            results.append(error)
    return results


def naming_row(result: T | ModelError, example: Example) -> T | ModelError:
    """Returns the result, with the row's number added if it is a refusal."""
    return ModelRefused(f"row {example.row}: {result}") if isinstance(result, ModelRefused) else result
