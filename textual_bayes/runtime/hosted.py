"""Calling a hosted model under caps that hold across workers."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from textual_bayes.chat import ChatModel, ChatRequest, Completion
from textual_bayes.errors import BudgetExhausted, ConfigurationError, Interrupted, ModelError
from textual_bayes.providers.endpoint import LONGEST_BACKOFFS
from textual_bayes.providers.faults import Lost
from textual_bayes.runtime.metering import Meter
from textual_bayes.settings.providers import Price
from textual_bayes.storage.spending import Account, RoomReserved
from textual_bayes.usage import BYTES_A_TOKEN, Usage

_TOKENS_A_MESSAGE = 16
"""Room for whatever a chat template puts around a message."""
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class CappedChat:
    """Makes calls a wave at a time, each after reserving the most that it can cost.

    A call whose reply was lost may still be billed. So it is retried here, under a new reservation,
    and its first one is never given back.
    """

    model: ChatModel
    meter: Meter
    role: str
    max_output_tokens: int
    price: Price | None
    accounts: Sequence[Account]
    attempts: int
    backoff: float

    def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        self.meter.last_role = self.role
        if self.price is None and any(account.cap.max_usd is not None for account in self.accounts):
            raise ConfigurationError(f"a cap in dollars applies, but the {self.role} model has no price here")
        results = self._recall(requests)
        waiting, tries = (
            deque(index for index in range(len(requests)) if index not in results),
            Counter[int](),
        )
        while waiting:
            if lost := tries[waiting[0]]:
                self._pause(self.backoff * min(2 ** (lost - 1), LONGEST_BACKOFFS))
            size = self._reserve([requests[index] for index in islice(waiting, self.meter.pace.wave)])
            wave = [waiting.popleft() for _ in range(size)]
            results |= zip(wave, self._call([requests[index] for index in wave]), strict=True)
            tries.update(wave)
            waiting += [
                index for index in wave if isinstance(results[index], Lost) and tries[index] < self.attempts
            ]
        return [results[index] for index in range(len(requests))]

    def _recall(self, requests: Sequence[ChatRequest]) -> dict[int, Completion | ModelError]:
        recalled: dict[int, Completion | ModelError] = {}
        for index, request in enumerate(requests if self.meter.replies else ()):
            if reply := (self.meter.replies or {}).get((self.role, request)):
                self.meter.add_hosted(self.role, Usage(), reply)
                self.meter.recalled += self._used(request, reply)
                recalled[index] = reply
        return recalled

    def _reserve(self, requests: Sequence[ChatRequest]) -> int:
        """Reserve for as many of the first requests as the caps have room for, and say how many."""
        pace, size = self.meter.pace, len(requests)
        deadline = time.monotonic() + pace.patience
        while True:
            pace.check()
            try:
                self.meter.spending.reserve(self.accounts, self._most(requests[:size]))
            except BudgetExhausted as error:
                if size > 1:
                    size //= 2
                # Calls in flight will give most of their reservations back.
                elif not isinstance(error, RoomReserved) or time.monotonic() > deadline:
                    raise
                else:
                    self._pause(_POLL_SECONDS)
            else:
                return size

    def _pause(self, seconds: float) -> None:
        if self.meter.pace.stopping.wait(seconds):
            raise Interrupted("the process is shutting down")

    def _call(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        unspent = Usage()
        try:
            results = self.model.complete(requests)
            for request, result in zip(requests, results, strict=True):
                if isinstance(result, Completion):
                    used = self._used(request, result)
                    self.meter.add_hosted(self.role, used, result)
                    if self.meter.replies is not None:
                        self.meter.replies[self.role, request] = result
                    unspent += self._most([request]) - used
                elif not isinstance(result, Lost):
                    unspent += self._most([request])
            return results
        finally:
            self.meter.spending.settle(self.accounts, unspent)

    def _most(self, requests: Sequence[ChatRequest]) -> Usage:
        # No tokenizer makes more tokens than there are bytes.
        size = sum(
            len(each.content.encode()) + _TOKENS_A_MESSAGE
            for request in requests
            for each in request.messages
        )
        return self._priced(Usage(len(requests), size, len(requests) * self.max_output_tokens))

    def _used(self, request: ChatRequest, result: Completion) -> Usage:
        # Some servers report no usage, and a cap must hold for them too.
        input_tokens = result.input_tokens or self._most([request]).input_tokens // BYTES_A_TOKEN
        return self._priced(
            Usage(1, input_tokens, result.output_tokens or len(result.text.encode()) // BYTES_A_TOKEN)
        )

    def _priced(self, used: Usage) -> Usage:
        return replace(used, usd=self.price.of(used.input_tokens, used.output_tokens)) if self.price else used
