"""Counting the calls that go to each model, and holding hosted calls under their caps.

Models are built once and shared. What belongs to one prediction or one slice is in its `Meter`, which a
model finds through a context variable.
"""

import json
import math
import random
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from anyio import CancelScope, sleep

from textual_bayes.common.concurrency import gather, hedged, in_thread
from textual_bayes.common.telemetry import tracing_call
from textual_bayes.errors import BudgetExhausted, ConfigurationError, ModelError
from textual_bayes.models.budgets import Account, Ledger, Payer, RoomReserved
from textual_bayes.models.chat import BYTES_A_TOKEN, ChatRequest, Completion, Message, Setup, Usage
from textual_bayes.models.faults import InputRefused, LimitReached, Lost, Rejected, blames_input
from textual_bayes.models.http import Retries, is_unsent
from textual_bayes.models.prices import Pricing
from textual_bayes.models.providers import ProviderChat

_TOKENS_A_MESSAGE = 16
"""Room for whatever a chat template puts around a message."""

_FEWEST_WRITTEN_TOKENS = 1024
"""A shorter request gets no cache marks, and OpenAI does not write it to its cache unasked."""

_POLL_SECONDS = (0.1, 1.0)
"""The first wait for room under a cap, and the longest."""

FEWEST_OUTPUT_TOKENS = 32
HEADROOM = 2
"""A learned output limit is this many times the longest reply that has been seen."""

TIMED_CALLS = (20, 200)
"""The fewest calls that show a model's usual pace, and the most that are remembered."""
SOONEST_HEDGE_SECONDS = 0.1
HEDGES = 2
"""The copies that race a straggler. With one, a poll of several calls would too often meet a second."""
HEDGE_SHARE = 0.14
"""The most that hedges may add to the calls, so that they cannot swamp a provider that has slowed down."""

Replies = dict[tuple[str, ChatRequest], Completion]
"""Replies by role and request. Each draw has its own seed, so an equal request is the same draw again."""


@dataclass
class Meter:
    """A meter says who pays for the calls of one prediction or one slice, and counts them by role."""

    payer: Payer | None = None
    budget: Account | None = None
    """The account of the run, if it has a cap."""
    wave: int | None = None
    """The most hosted calls to make at once."""
    patience: float = 10
    """How many seconds to wait for the reservations of others to clear."""
    before_wave: Callable[[], Awaitable[None]] | None = None
    """A check that raises if the work is no longer wanted."""
    replies: Replies | None = None
    """If given, the hosted replies of the step in hand are kept here, so a retry does not pay again."""

    def __post_init__(self) -> None:
        self.recalled = Usage()
        """What the recalled replies cost when they were first asked for."""
        self.parameters: dict[str, dict[str, Any]] = {}
        """What the latest call of each hosted role really sent."""
        self.models: dict[str, str | None] = {}
        """The model that the latest reply of each hosted role named."""
        self.setups: dict[Setup, None] = {}
        """The distinct setups of the calls since the usage was last taken."""
        self.longest: dict[str, int] = {}
        """The output tokens of each hosted role's longest reply, or 0 if its server does not count them."""
        self.last_role = "surrogate"
        """The role whose call was the latest to start, which is the one to blame for a fault."""
        self._used: defaultdict[str, Usage] = defaultdict(Usage)

    @contextmanager
    def counting(self) -> Iterator[Self]:
        """Makes this the meter of the calls in the block, and of the tasks that it starts."""
        token = current_meter.set(self)
        try:
            yield self
        finally:
            current_meter.reset(token)

    def add(self, role: str, used: Usage) -> None:
        if used.calls:
            self._used[role] += used

    def add_hosted(self, role: str, used: Usage, completion: Completion) -> None:
        self.add(role, used)
        self.parameters[role], self.models[role] = completion.parameters, completion.model
        self.setups[Setup.of(role, completion.model, completion.parameters)] = None
        self.longest[role] = max(self.longest.get(role, 0), completion.output_tokens)

    def forget_replies(self) -> None:
        """Drops the kept replies, once their step has been stored."""
        self.recalled = Usage()
        if self.replies:
            self.replies.clear()

    @property
    def used(self) -> Usage:
        """Returns all that has been used since the usage was last taken, with any recalled replies."""
        return sum(self._used.values(), self.recalled)

    def take(self) -> dict[str, Usage]:
        """Returns the usage since it was last taken."""
        used, self._used, self.setups = dict(self._used), defaultdict(Usage), {}
        return used


current_meter: ContextVar[Meter] = ContextVar("meter")


@dataclass
class _Reservation:
    """Some calls share a reservation, which the last of them to end settles."""

    settle: Callable[[Usage], None] | None
    calls: int
    may_write: bool
    """Whether it covers the surcharge for writing to the provider's cache."""
    unspent: Usage = field(default_factory=Usage)

    async def release(self, unspent: Usage) -> None:
        self.calls, self.unspent = self.calls - 1, self.unspent + unspent
        if self.settle and not self.calls:
            with CancelScope(shield=True):  # A cancelled call must end its reservation too.
                await in_thread(self.settle, self.unspent)


@dataclass
class Habits:
    """Habits are what a served job's replies in one role are usually like: how long, and how slow."""

    longest_reply: int | None = None
    """In output tokens. It comes from the fit, and rises when a reply is cut off."""
    _seconds: deque[float] = field(default_factory=lambda: deque(maxlen=TIMED_CALLS[1]))
    _calls: int = 0
    _allowance: float = 0.0
    straggler_seconds: float | None = None
    """The time after which a call is an outlier, by Tukey's fence on a logarithmic scale."""

    @property
    def output_limit(self) -> int | None:
        return self.longest_reply and max(FEWEST_OUTPUT_TOKENS, HEADROOM * self.longest_reply)

    def note_call(self, seconds: float) -> None:
        self._seconds.append(seconds)
        self._calls += 1
        self._allowance = min(self._allowance + HEDGE_SHARE, HEDGE_SHARE * TIMED_CALLS[1])
        if self._calls % TIMED_CALLS[0] == 0:
            low, median, high = statistics.quantiles(self._seconds)
            fence = high * math.pow(high / max(low, 1e-6), 1.5)
            self.straggler_seconds = max(SOONEST_HEDGE_SECONDS, 1.5 * median, fence)

    def take_hedges(self) -> int:
        hedges = min(HEDGES, int(self._allowance))
        self._allowance -= hedges
        return hedges


@dataclass(frozen=True)
class HostedChat:
    """A hosted `ChatModel` makes its calls in waves, each after reserving the most that it can cost."""

    connect: Callable[[], ProviderChat]
    role: str
    max_output_tokens: int
    retries: Retries
    price: Pricing | None = None
    daily_cap: tuple[str, float] | None = None
    """The provider's name and its cap in dollars."""
    ledger: Ledger | None = None
    """Where the caps are kept. It is needed only if one applies."""
    habits: Habits | None = None
    """These are given where a caller waits. Runs neither hedge nor lower the output limit."""
    name: str = ""
    """The model, as `PROVIDER/MODEL`."""

    async def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        limit = self.habits.output_limit if self.habits else None
        if not self.habits or not limit or limit >= self.max_output_tokens:
            return await self._complete(requests)
        results = await self._complete([replace(each, max_output_tokens=limit) for each in requests])
        cut = [index for index, result in enumerate(results) if _may_need_more_room(result, limit)]
        for index, result in zip(cut, await self._complete([requests[each] for each in cut]), strict=True):
            results[index] = result
            if isinstance(result, Completion):
                self.habits.longest_reply = max(self.habits.longest_reply or 0, limit, result.output_tokens)
        return results

    async def _complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        self.connect()  # A missing provider must fail before anything is reserved.
        meter = current_meter.get()
        meter.last_role = self.role
        results = self._recall(meter, requests)
        waiting = [index for index in range(len(requests)) if index not in results]
        while waiting:
            wave = [requests[index] for index in waiting[: meter.wave]]
            reservation = await self._reserve(meter, wave, meter.patience)
            size, call = reservation.calls, partial(self._call, meter, reservation)
            results |= zip(waiting, await gather(call, wave[:size]), strict=False)
            del waiting[:size]
        return [results[index] for index in range(len(requests))]

    def _accounts(self, meter: Meter) -> list[Account]:
        accounts = [meter.budget] if meter.budget else []
        if meter.payer and meter.payer.daily_usd is not None:
            accounts.append(Account.of_today("key", meter.payer.name, meter.payer.daily_usd))
        if self.daily_cap:
            accounts.append(Account.of_today("provider", *self.daily_cap))
        if self.price is None and any(account.cap.max_usd is not None for account in accounts):
            raise ConfigurationError(f"a cap in dollars applies, but the {self.role} model has no price here")
        return accounts

    def _recall(self, meter: Meter, requests: Sequence[ChatRequest]) -> dict[int, Completion | ModelError]:
        recalled: dict[int, Completion | ModelError] = {}
        for index, request in enumerate(requests):
            if meter.replies and (reply := meter.replies.get((self.role, request))):
                meter.add_hosted(self.role, Usage(), reply)
                meter.recalled += self._used(request, reply)
                recalled[index] = reply
        return recalled

    async def _reserve(self, meter: Meter, wave: Sequence[ChatRequest], patience: float) -> _Reservation:
        """Reserves for as many of the first requests as the caps have room for."""
        accounts, size, may_write = self._accounts(meter), len(wave), True
        (pause, longest_pause), deadline = _POLL_SECONDS, time.monotonic() + patience
        while True:
            if meter.before_wave:
                await meter.before_wave()
            if not accounts:
                return _Reservation(None, size, may_write)
            assert self.ledger, "a cap needs the database"
            try:
                made = await in_thread(self.ledger.reserve, accounts, self._most(wave[:size], may_write))
                return _Reservation(partial(self.ledger.settle, made), size, may_write)
            except BudgetExhausted as error:
                if size > 1:
                    size //= 2
                elif isinstance(error, RoomReserved) and time.monotonic() < deadline:
                    await sleep(random.uniform(pause / 2, pause))
                    pause = min(1.5 * pause, longest_pause)
                elif may_write and self._most(wave[:1], False) != self._most(wave[:1], True):
                    may_write = False  # The cap may still have room for a call that does without the cache.
                else:
                    raise

    async def _call(self, meter: Meter, reservation: _Reservation, request: ChatRequest) -> Completion:
        """Makes one call of a wave. Each retry and each hedge reserves for itself, as any may be billed."""
        shares, twins = [reservation], list[Usage]()

        async def attempt(patience: float) -> Completion:
            held = shares.pop() if shares else await self._reserve(meter, [request], patience)
            return await self._send(meter, held, request, twins)

        def count_hedges() -> int:
            return self.habits.take_hedges() if self.habits and self.connect().can_hedge else 0

        async def race() -> Completion:
            start, delay = time.monotonic(), self.habits.straggler_seconds if self.habits else None
            completion = await hedged(
                partial(attempt, meter.patience), partial(attempt, 0), delay, count_hedges
            )
            if self.habits:
                self.habits.note_call(time.monotonic() - start)
            return completion

        with tracing_call("chat", self.name, self.role) as describe:
            completion = await self.retries.call(race)
            describe(partial(_attributes, request, completion))
        if meter.replies is not None:
            meter.replies[self.role, request] = completion
        return completion

    async def _send(
        self, meter: Meter, held: _Reservation, request: ChatRequest, twins: list[Usage]
    ) -> Completion:
        """Makes one attempt, and gives back what it cannot have cost. `twins` are its copies' usage."""
        most, unspent = partial(self._most, [request], held.may_write), Usage()
        is_unsent.set(False)
        try:
            completion = await self.connect().send(
                request if held.may_write else replace(request, shared_characters=0, shared_messages=0)
            )
            twins.append(used := self._used(request, completion))
            meter.add_hosted(self.role, used, completion)
            unspent = most() - used if held.settle else unspent
            return completion
        except ModelError as error:
            unspent = unspent if isinstance(error, Lost | LimitReached) else most()
            raise
        except BaseException:
            if is_unsent.get():
                unspent = most()
            elif twins:  # A copy won the race, and so has shown how long the input is.
                unspent = most() - self._at_most(twins[0].input_tokens, request, held.may_write)
            raise
        finally:
            await held.release(unspent)

    def _most(self, requests: Sequence[ChatRequest], may_write: bool) -> Usage:
        return sum((self._at_most(_most_input_tokens(each), each, may_write) for each in requests), Usage())

    def _at_most(self, input_tokens: int, request: ChatRequest, may_write: bool) -> Usage:
        """Returns the most that one call can cost. Calls are priced singly, as long ones can have a tier."""
        limit = request.max_output_tokens or self.max_output_tokens
        if self.price is None:
            return Usage(1, input_tokens, limit)
        cost = partial(self.price.of, input_tokens, limit)
        written = input_tokens if may_write and input_tokens >= _FEWEST_WRITTEN_TOKENS else 0
        return Usage(1, input_tokens, limit, max(cost(), cost(written_tokens=written)) if written else cost())

    def _used(self, request: ChatRequest, result: Completion) -> Usage:
        # Some servers report no usage, and a cap must hold for them too.
        input_tokens = max(0, result.input_tokens) or _most_input_tokens(request) // BYTES_A_TOKEN
        output_tokens = max(0, result.output_tokens) or len(result.text.encode()) // BYTES_A_TOKEN
        # Counts that do not add up must not make a call cost less than nothing.
        cached = min(result.cached_tokens, input_tokens)
        written = min(result.written_tokens, input_tokens - cached)
        usd = self.price.of(input_tokens, output_tokens, cached, written) if self.price else 0.0
        return Usage(1, input_tokens, output_tokens, usd, cached)


def _may_need_more_room(result: Completion | ModelError, limit: int) -> bool:
    if isinstance(result, InputRefused):
        return isinstance(result, LimitReached)
    if isinstance(result, ModelError):  # Some servers refuse a limit that is below their budget for thinking.
        return isinstance(result, Rejected) and blames_input(result)
    # Some servers give the same reason, or none, for a reply that they have cut off.
    return result.output_tokens >= limit or not (result.finished or result.refusal)


def _attributes(request: ChatRequest, completion: Completion, with_text: bool) -> dict[str, Any]:
    """Returns what a call's span says of it, in the names of OpenTelemetry's conventions."""
    sent = completion.parameters
    attributes = {
        "gen_ai.request.max_tokens": sent.get("max_tokens") or sent.get("max_completion_tokens"),
        "gen_ai.request.temperature": sent.get("temperature"),
        "gen_ai.response.model": completion.model,
        "gen_ai.usage.input_tokens": completion.input_tokens,
        "gen_ai.usage.output_tokens": completion.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": completion.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": completion.written_tokens,
    }
    chats = (
        {"input": request.messages, "output": (Message("assistant", completion.text),)} if with_text else {}
    )
    for side, chat in chats.items():
        messages = [
            {"role": each.role, "parts": [{"type": "text", "content": each.content}]} for each in chat
        ]
        attributes[f"gen_ai.{side}.messages"] = json.dumps(messages)
    return attributes


def _most_input_tokens(request: ChatRequest) -> int:
    # No tokenizer makes more tokens than there are bytes.
    messages = sum(len(message.content.encode()) + _TOKENS_A_MESSAGE for message in request.messages)
    return messages + len((request.schema or "").encode())
