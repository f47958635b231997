"""Counting the calls that go to each model, and holding hosted ones under their caps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from textual_bayes.chat import ChatModel, ChatRequest, Completion
from textual_bayes.errors import ModelError
from textual_bayes.settings import Price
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
        self._spending = spending
        self._accounts = [account for account in accounts if account.cap.has_cap]
        self._used: defaultdict[str, Usage] = defaultdict(Usage)
        self.last_role = "surrogate"
        """Whose call was the latest to start, and so the one to blame for a fault."""

    def add(self, role: str, used: Usage) -> None:
        if used.calls:
            self._used[role] += used

    def take(self) -> dict[str, Usage]:
        """The usage since it was last taken."""
        used, self._used = dict(self._used), defaultdict(Usage)
        return used

    def reserve(self, most: Usage) -> None:
        if self._accounts:
            self._spending.reserve(self._accounts, most)

    def refund(self, unspent: Usage) -> None:
        if self._accounts:
            self._spending.refund(self._accounts, unspent)


@dataclass(frozen=True)
class MeteredChat:
    """Reserves the most that calls can cost before it makes them, so caps hold across workers."""

    model: ChatModel
    meter: Meter
    role: str
    max_output_tokens: int
    price: Price | None

    def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        self.meter.last_role = self.role
        most = sum(map(self._most, requests), Usage())
        self.meter.reserve(most)
        results = self.model.complete(requests)
        used = sum(map(self._used, requests, results), Usage())
        self.meter.add(self.role, used)
        self.meter.refund(most - used)
        return results

    def _most(self, request: ChatRequest) -> Usage:
        # No tokenizer makes more tokens than there are bytes.
        size = sum(len(message.content.encode()) + _TOKENS_A_MESSAGE for message in request.messages)
        return self._priced(Usage(1, size, self.max_output_tokens))

    def _used(self, request: ChatRequest, result: Completion | ModelError) -> Usage:
        if isinstance(result, ModelError):
            return Usage()
        # Some servers report no usage, and a cap must hold for them too. Text runs to about 4 bytes a token.
        input_tokens = result.input_tokens or self._most(request).input_tokens // 4
        return self._priced(Usage(1, input_tokens, result.output_tokens or len(result.text.encode()) // 4))

    def _priced(self, used: Usage) -> Usage:
        if self.price is None:
            return used
        return replace(
            used, usd=(used.input_tokens * self.price.input + used.output_tokens * self.price.output) / 1e6
        )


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
