"""The priors over a parameter's parts. A prompt's is what a model writes when given the constraints."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from textual_bayes.common.seeds import Key
from textual_bayes.common.text import UNSTORABLE, storable, without_thinking
from textual_bayes.errors import require
from textual_bayes.models.chat import BYTES_A_TOKEN, Chat, ChatModel, ChatRequest
from textual_bayes.sampler import templates
from textual_bayes.sampler.state import Prompt
from textual_bayes.surrogate.interface import Sampled, SampleRequest, Scored, ScoreRequest, Stop, Surrogate
from textual_bayes.task.definition import Example, Task

PromptStyle = Literal["line", "paragraph"]

_MOST_CHARACTERS_A_TOKEN = 32


@dataclass(frozen=True)
class Invalid:
    """This is a draw outside the prior's support. It is rejected, and never trimmed, repaired or redrawn."""

    text: str
    reason: str


@dataclass(frozen=True)
class Prior:
    """The prior also draws and scores every move's tokens, so that all moves do both in the same way."""

    surrogate: Surrogate
    constraints: str
    style: PromptStyle = "line"
    max_tokens: int = 64

    @property
    def request(self) -> Chat:
        return templates.prior(self.constraints, one_line=self.style == "line")

    async def sample(self, keys: Sequence[Key]) -> list[Prompt | Invalid]:
        requests = [self._sample_request(key, self.request, ()) for key in keys]
        draws = require(await self.surrogate.sample(requests))
        return [
            self.check(draw) or Prompt(draw.tokens, self.text(draw.text), draw.logprobs) for draw in draws
        ]

    async def adopt(self, text: str) -> Prompt | Invalid:
        """Returns the ids and prior probabilities of a text that the surrogate did not write."""
        text = text.strip()
        if self.style == "line" and "\n" in text:
            return Invalid(storable(text), "it has more than one line")
        if invalid := self._fault(text, len(text) // _MOST_CHARACTERS_A_TOKEN):
            return invalid
        scoring = ScoreRequest(messages=self.request, prefill=self._prefill, text=text, stop=self._stop)
        scored = await self._score(scoring)
        invalid = self._fault(text, len(scored.tokens))
        return invalid or Prompt(scored.tokens, self.text(text), scored.logprobs)

    async def draw(self, key: Key, request: Chat, kept: tuple[int, ...] = ()) -> Sampled:
        """Draws the rest of a prompt, after the `kept` ids, as the reply to any request."""
        return require(await self.surrogate.sample([self._sample_request(key, request, kept)]))[0]

    async def logprobs(self, request: Chat, tokens: tuple[int, ...], kept: int = 0) -> tuple[float, ...]:
        """Returns the log-probabilities with which `draw` would give `tokens[kept:]`."""
        scoring = ScoreRequest(
            messages=request, prefill=self._prefill, prefix=tokens[:kept], tokens=tokens[kept:]
        )
        return (await self._score(scoring)).logprobs

    def check(self, draw: Sampled, kept: int = 0) -> Invalid | None:
        """Returns why a draw is invalid, if it is. Only the whole prompt counts, so moves share a support."""
        return self._fault(draw.text, kept + len(draw.tokens) if draw.finished else math.inf)

    def text(self, written: str) -> str:
        """Returns the prompt's text, without the quote that closes the one in the prefill."""
        text = written.strip()
        return text.removesuffix('"').rstrip() if self._prefill and text.count('"') % 2 else text

    def _fault(self, written: str, tokens: float) -> Invalid | None:
        text = self.text(written)
        if tokens > self.max_tokens:
            reason = f"it does not end within {self.max_tokens} tokens"
        elif not text:
            reason = "it is empty"
        elif "<think>" in text or "</think>" in text:
            reason = "it holds the model's reasoning"
        elif UNSTORABLE.search(text):
            reason = "it holds a character that is not text"
        else:
            return None
        return Invalid(storable(text), reason)

    @property
    def _prefill(self) -> str:
        return templates.PROMPT_PREFILL if self.style == "line" else ""

    @property
    def _stop(self) -> Stop:
        return "line" if self.style == "line" else "turn"

    def _sample_request(self, key: Key, request: Chat, kept: tuple[int, ...]) -> SampleRequest:
        room = self.max_tokens - len(kept)
        return SampleRequest(
            messages=request,
            prefill=self._prefill,
            prefix=kept,
            stop=self._stop,
            max_tokens=room,
            seed=key.seed,
        )

    async def _score(self, request: ScoreRequest) -> Scored:
        return require(await self.surrogate.score([request]))[0]


@dataclass(frozen=True)
class HostedPrior:
    """This prior is what a hosted model writes. Its density is unknown, but cancels when it also proposes.

    Its draws must be independent, so each is one request, which shows no earlier draw.
    """

    writer: ChatModel
    task: Task
    constraints: str
    lessons: str = ""
    style: PromptStyle = "paragraph"
    max_tokens: int = 256

    async def sample(self, keys: Sequence[Key]) -> list[Prompt | Invalid]:
        completions = require(await self.writer.complete(list(map(self._request, keys))))
        return [
            await self.adopt(templates.unquote_prompt(without_thinking(each.text)))
            if each.finished
            else Invalid(storable(each.text), "it was cut off")
            for each in completions
        ]

    async def adopt(self, text: str) -> Prompt | Invalid:
        text = storable(text.strip())
        tokens = math.ceil(len(text.encode()) / BYTES_A_TOKEN)
        if not text:
            return Invalid(text, "it is empty")
        if self.style == "line" and "\n" in text:
            return Invalid(text, "it has more than one line")
        if tokens > self.max_tokens:
            return Invalid(text, f"it does not end within {self.max_tokens} tokens")
        return Prompt((), text, (), tokens)

    def _request(self, key: Key) -> ChatRequest:
        random = key.fold("manner").random()
        approach, words = random.choice(templates.APPROACHES), random.choice(templates.LENGTHS)
        words = min(words, self.max_tokens // 2)
        chat = templates.hosted_prior(
            self.task, self.constraints, self.lessons, approach, words, self.style == "line"
        )
        return ChatRequest(chat, key.seed)


@dataclass(frozen=True)
class DemonstrationPrior:
    """This prior is uniform over the orders in which `count` of the shown rows can be given.

    If there is room for every label, the rows must share it out evenly. A model copies a lopsided share.
    """

    shown: Mapping[int, Example] = field(default_factory=dict)
    count: int = 0

    def sample(self, key: Key) -> tuple[int, ...]:
        random = key.random()
        rows = [row for group, places in self._groups for row in random.sample(group, places)]
        return tuple(random.sample(rows, len(rows)) if len(self._groups) > 1 else rows)

    def swap(self, key: Key, rows: tuple[int, ...]) -> tuple[int, ...]:
        """Redraws one place. A row that is there already changes places, so the move is symmetric."""
        random = key.random()
        old, new = random.choice(rows), random.choice(sorted(self.shown))
        if new not in rows and not any(old in group and new in group for group, _ in self._groups):
            return rows
        return tuple({old: new, new: old}.get(row, row) for row in rows)

    @cached_property
    def _groups(self) -> list[tuple[list[int], int]]:
        """Returns the groups of rows that can stand in for each other, each with its number of places."""
        by_label = defaultdict(list)
        for row in sorted(self.shown):
            by_label[self.shown[row].targets[:1]].append(row)
        if len(by_label) > self.count:
            return [(sorted(self.shown), self.count)]
        # The labels take places in turn, the commonest first, for as long as they have rows.
        groups = sorted(by_label.values(), key=len, reverse=True)
        turns = sorted((turn, index) for index, group in enumerate(groups) for turn in range(len(group)))
        places = Counter(index for _, index in turns[: self.count])
        return [(group, places[index]) for index, group in enumerate(groups)]

    def examples(self, rows: Sequence[int]) -> tuple[Example, ...]:
        return tuple(self.shown[row] for row in rows)


AnyPrior = Prior | HostedPrior
