"""One model server: its address, its key, and the retries around a call to it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

import httpx
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from textual_bayes.errors import ModelError, ModelUnavailable
from textual_bayes.metrics import timing_call
from textual_bayes.providers.faults import Busy, Lost, classify, find_error
from textual_bayes.providers.pacing import Pacer
from textual_bayes.providers.transport import Transport
from textual_bayes.text import shorten, storable

T = TypeVar("T")

CONNECT_SECONDS = 5.0
LONGEST_BACKOFFS = 16
"""A wait doubles until it is this many times the first."""
LONGEST_WAIT_SECONDS = 60.0
"""A server that asks for a longer wait is treated as down, so that no worker sits idle."""

_parse_url = lru_cache(maxsize=256)(httpx.URL)


@dataclass
class Endpoint:
    label: str
    """How errors refer to it."""
    url: str
    transport: Transport
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 300.0
    attempts: int = 5
    backoff: float = 0.5
    retries_lost: bool = True
    concurrency: int = 64
    key_header: str = "Authorization"
    headers: Mapping[str, str] = field(default_factory=dict)
    pacer: Pacer | None = None

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self.concurrency)

    async def call(
        self,
        path: str,
        body: Any,
        parse: Callable[[Any], T],
        headers: Mapping[str, str] | None = None,
        tokens: int = 0,
    ) -> T:
        """POST `body`, or GET without one. Passing failures are retried, as `retries_lost` allows."""
        attempt = partial(self.call_once, path, body, parse, headers, tokens)
        try:
            return await attempt()
        except ModelError as error:  # Only now, as setting up retries is a tenth of a call's work.
            return await self._retry(attempt, error)

    async def _retry(self, attempt: Callable[[], Awaitable[T]], first_failure: ModelError) -> T:
        retrying = AsyncRetrying(
            retry=retry_if_exception(self._is_worth_retrying),
            stop=stop_after_attempt(self.attempts),
            wait=self._wait,
            reraise=True,
        )
        failures = [first_failure]

        async def again() -> T:
            if failures:
                raise failures.pop()
            return await attempt()

        return await retrying(again)

    async def call_once(
        self,
        path: str,
        body: Any,
        parse: Callable[[Any], T],
        headers: Mapping[str, str] | None = None,
        tokens: int = 0,
    ) -> T:
        async with self._slots:
            if self.pacer:
                await self.pacer.wait(tokens)
            # A GET only asks whether the server is up, and probes would drown the real calls.
            with nullcontext() if body is None else timing_call(self.label):
                return self._read(await self._send(path, body, headers or {}), parse)

    def _read(self, response: httpx.Response, parse: Callable[[Any], T]) -> T:
        try:
            reply = response.json()
        except (ValueError, RecursionError):
            reply = None
        error = find_error(reply)
        if error is not None or not response.is_success:
            said = (error or {}).get("message") or response.text or response.reason_phrase
            message = f"{self.label} answered {response.status_code}: {self.quote(said)}"
            raise classify(message, response.status_code, response.headers, error or {})
        try:
            return parse(reply)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise Lost(f"{self.label} sent a malformed reply: {self.quote(response.text)}") from None

    def quote(self, said: object) -> str:
        """A server's words, fit for a log or a reply. Some servers repeat the key back."""
        text = str(said).replace(self.api_key, "[key]") if self.api_key else str(said)
        return storable(shorten(" ".join(text.split()), 400))

    async def _send(self, path: str, body: Any, extra_headers: Mapping[str, str]) -> httpx.Response:
        url = _parse_url(self.url.rstrip("/") + path)
        headers = {**self.headers, **extra_headers}
        if self.api_key:
            headers[self.key_header] = (
                f"Bearer {self.api_key}" if self.key_header == "Authorization" else self.api_key
            )
        try:
            # httpx times each read, so a server that trickles bytes needs a deadline of our own.
            async with asyncio.timeout(self.timeout):
                return await self.transport.request(
                    "GET" if body is None else "POST",
                    url,
                    json=body,
                    headers=headers,
                    timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
                )
        except TimeoutError:
            raise Lost(f"{self.label} gave no reply within {self.timeout:g} s") from None
        except httpx.HTTPError as error:
            cause = self.quote(str(error) or type(error).__name__)
            kind = ModelUnavailable if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else Lost
            raise kind(f"cannot reach {self.label} at {url.netloc.decode()}: {cause}") from None

    def _wait(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        if isinstance(error, Busy) and error.retry_after is not None:
            return error.retry_after
        doubling = wait_exponential(self.backoff, max=LONGEST_BACKOFFS * self.backoff)
        return (doubling + wait_random(0, self.backoff))(state)

    def _is_worth_retrying(self, error: BaseException) -> bool:
        if isinstance(error, Busy):
            return (error.retry_after or 0) <= LONGEST_WAIT_SECONDS
        return self.retries_lost if isinstance(error, Lost) else isinstance(error, ModelUnavailable)
