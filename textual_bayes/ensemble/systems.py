"""The system that the prompts steer: it takes prompts and a question, and replies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from textual_bayes.chat import Chat, ChatModel, ChatRequest, Completion
from textual_bayes.ensemble.choices import score_choices
from textual_bayes.ensemble.reading import read_answer, split_reply
from textual_bayes.errors import ModelError, require
from textual_bayes.keys import Key
from textual_bayes.surrogate.interface import SampleRequest, Surrogate
from textual_bayes.task import ANSWER_MARK, Prompts, Question, Task, answer_prefill
from textual_bayes.text import without_thinking

ANSWER_TOKENS = 48
"""The longest answer that the local model may give, after any reasoning."""


@dataclass(frozen=True)
class Run:
    key: Key
    prompts: Prompts
    question: Question


@dataclass(frozen=True)
class Reply:
    answer: str | None
    """None if the reply holds no readable answer."""
    reasoning: str = ""
    probabilities: dict[str, float] | None = None
    """Over the choices, where the model gives them."""
    text: str = field(default="", compare=False)
    """The whole reply, where the model wrote one."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """Of a pipeline's earlier stages."""


class System(Protocol):
    def run(self, runs: Sequence[Run]) -> list[Reply | ModelError]: ...


@dataclass(frozen=True)
class ChatSystem:
    """One call to any chat model, whose reply is read for its answer."""

    task: Task
    model: ChatModel

    def run(self, runs: Sequence[Run]) -> list[Reply | ModelError]:
        requests = [ChatRequest(self.task.chat(run.prompts, run.question), run.key.seed) for run in runs]
        completions = self.model.complete(requests)
        return [result if isinstance(result, ModelError) else self._read(result) for result in completions]

    def _read(self, completion: Completion) -> Reply:
        text = without_thinking(completion.text)
        if self.task.answer_type == "long":
            return Reply(text or None, text=text)
        # A reply that was cut off may end in half an answer, or in a guess that it was about to revise.
        answer = read_answer(completion.text, self.task) if completion.finished else None
        return Reply(answer, reasoning=split_reply(text)[0], text=text)


@dataclass(frozen=True)
class LocalSystem:
    """The surrogate's own model. Its reply is opened with `Answer:`, as small models ignore formats."""

    task: Task
    surrogate: Surrogate
    temperature: float = 1.0
    reasoner: ChatModel | None = None
    """If given, it writes the reasoning that comes before the answer."""

    def run(self, runs: Sequence[Run]) -> list[Reply | ModelError]:
        chats = [self.task.chat(run.prompts, run.question) for run in runs]
        answer = self._choose if self.task.choices else self._write
        return answer(runs, chats, self._reason(runs, chats))

    def _reason(self, runs: Sequence[Run], chats: list[Chat]) -> list[str]:
        if self.reasoner is None:
            return [""] * len(runs)
        requests = [
            ChatRequest(chat, run.key.fold("reason").seed) for run, chat in zip(runs, chats, strict=True)
        ]
        return [split_reply(completion.text)[0] for completion in require(self.reasoner.complete(requests))]

    def _choose(
        self, runs: Sequence[Run], chats: list[Chat], reasonings: list[str]
    ) -> list[Reply | ModelError]:
        openings = list(zip(chats, map(answer_prefill, reasonings), strict=True))
        distinct = list(dict.fromkeys(openings))  # An ensemble often holds one prompt several times.
        scored = dict(zip(distinct, score_choices(self.surrogate, self.task.choices, distinct), strict=True))
        results = [scored[opening] for opening in openings]
        return [
            result if isinstance(result, ModelError) else _likeliest(result, reasoning)
            for result, reasoning in zip(results, reasonings, strict=True)
        ]

    def _write(
        self, runs: Sequence[Run], chats: list[Chat], reasonings: list[str]
    ) -> list[Reply | ModelError]:
        requests = [
            SampleRequest(
                messages=chat,
                prefill=answer_prefill(reasoning),
                stop="line",
                max_tokens=ANSWER_TOKENS,
                seed=run.key.seed,
                temperature=self.temperature,
            )
            for run, chat, reasoning in zip(runs, chats, reasonings, strict=True)
        ]
        return [
            result
            if isinstance(result, ModelError)
            else Reply(
                read_answer(ANSWER_MARK + result.text, self.task) if result.finished else None, reasoning
            )
            for result, reasoning in zip(self.surrogate.sample(requests), reasonings, strict=True)
        ]


def _likeliest(logprobs: dict[str, float], reasoning: str) -> Reply:
    probabilities = {choice: math.exp(logprob) for choice, logprob in logprobs.items()}
    return Reply(max(logprobs, key=logprobs.__getitem__), reasoning, probabilities)
