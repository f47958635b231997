"""Counting the calls that go to each model, and holding hosted ones under their caps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from textual_bayes.chat import ChatModel, ChatRequest, Completion
from textual_bayes.errors import ConfigurationError, ModelError
from textual_bayes.settings.providers import Price
from textual_bayes.storage.spending import Account, SpendingStore
from textual_bayes.surrogate.interface import (
    Sampled,
    SampleRequest,
    Scored,
    ScoreRequest,
    Surrogate,
    SurrogateInfo,
)
from textual_bayes.usage import Usage

_TOKENS_A_MESSAGE = 16
"""Room for whatever a chat template puts around a message."""


class Meter:
    """The usage of one slice or one prediction, by role. It belongs to one thread."""

    def __init__(self, spending: SpendingStore, accounts: Sequence[Account] = ()) -> None:
        self.spending = spending
        self.accounts = [account for account in accounts if account.cap.has_cap]
        self.parameters: dict[str, dict[str, Any]] = {}
        """By role: what the latest hosted call really sent."""
        self.last_role = "surrogate"
        """Whose call was the latest to start, and so the one to blame for a fault."""
        self._used: defaultdict[str, Usage] = defaultdict(Usage)

    def add(self, role: str, used: Usage) -> None:
        if used.calls:
            self._used[role] += used

    def take(self) -> dict[str, Usage]:
        """The usage since it was last taken."""
        used, self._used = dict(self._used), defaultdict(Usage)
        return used


@dataclass(frozen=True)
class MeteredChat:
    """Reserves the most that calls can cost before it makes them, so caps hold across workers."""

    model: ChatModel
    meter: Meter
    role: str
    max_output_tokens: int
    price: Price | None
    accounts: Sequence[Account]

    def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        self.meter.last_role = self.role
        if self.price is None and any(account.cap.max_usd is not None for account in self.accounts):
            raise ConfigurationError(
                f"a cap in dollars applies, but this process has no price for the {self.role} model"
            )
        most = sum(map(self._most, requests), Usage())
        self.meter.spending.reserve(self.accounts, most)
        results = self.model.complete(requests)
        used = Usage()
        for request, result in zip(requests, results, strict=True):
            if not isinstance(result, ModelError):
                used += self._used(request, result)
                self.meter.parameters[self.role] = result.parameters
        self.meter.add(self.role, used)
        self.meter.spending.refund(self.accounts, most - used)
        return results

    def _most(self, request: ChatRequest) -> Usage:
        # No tokenizer makes more tokens than there are bytes.
        size = sum(len(message.content.encode()) + _TOKENS_A_MESSAGE for message in request.messages)
        return self._priced(Usage(1, size, self.max_output_tokens))

    def _used(self, request: ChatRequest, result: Completion) -> Usage:
        # Some servers report no usage, and a cap must hold for them too. Text runs to about 4 bytes a token.
        input_tokens = result.input_tokens or self._most(request).input_tokens // 4
        return self._priced(Usage(1, input_tokens, result.output_tokens or len(result.text.encode()) // 4))

    def _priced(self, used: Usage) -> Usage:
        return replace(used, usd=self.price.of(used.input_tokens, used.output_tokens)) if self.price else used


@dataclass(frozen=True)
class MeteredSurrogate:
    connect: Callable[[], Surrogate]
    """Called on use, so that a prediction from a hosted model never loads the embedded one."""
    meter: Meter
    role: str

    def info(self) -> SurrogateInfo:
        self.meter.last_role = "surrogate"
        return self.connect().info()

    def sample(self, requests: Sequence[SampleRequest]) -> list[Sampled | ModelError]:
        self.meter.last_role = "surrogate"
        results = self.connect().sample(requests)
        for result in results:
            if not isinstance(result, ModelError):
                self.meter.add(self.role, Usage(1, result.context_tokens, len(result.tokens)))
        return results

    def score(self, requests: Sequence[ScoreRequest]) -> list[Scored | ModelError]:
        self.meter.last_role = "surrogate"
        results = self.connect().score(requests)
        scored = [result for result in results if not isinstance(result, ModelError)]
        self.meter.add(
            self.role, Usage(len(scored), sum(each.context_tokens + len(each.tokens) for each in scored))
        )
        return results
