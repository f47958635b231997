"""Many HTTP calls at once from synchronous code, on one background event loop."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import CancelledError
from itertools import chain
from typing import Any, TypeVar

import httpx

from textual_bayes.errors import Interrupted, ModelError

T = TypeVar("T")
R = TypeVar("R")


class Transport:
    """Unlike a pool of threads, it can abandon calls in flight, so Ctrl-C never waits on a slow model."""

    def __init__(self) -> None:
        self._tls = httpx.create_ssl_context()
        self._idle: defaultdict[bytes, list[httpx.AsyncClient]] = defaultdict(list)
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._loop.run_forever, name="transport", daemon=True)
        self._thread.start()

    def map(self, call: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R | ModelError]:
        """Make the call for all items at once. A `ModelError` takes the place of its item's result."""

        async def attempt(item: T) -> R | ModelError:
            try:
                return await call(item)
            except ModelError as error:
                return error

        async def gather() -> list[R | ModelError]:
            calls = [asyncio.create_task(attempt(item)) for item in items]
            try:
                return await asyncio.gather(*calls)
            finally:
                for each in calls:  # If one raised, nobody is waiting for the others.
                    each.cancel()

        with self._lock:
            if self._closed:
                raise Interrupted("the process is shutting down")
            future = asyncio.run_coroutine_threadsafe(gather(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise Interrupted("the process is shutting down") from None

    async def request(self, method: str, url: httpx.URL, **options: Any) -> httpx.Response:
        """With a client for each call in flight: one pool would scan all its connections every time."""
        idle = self._idle[url.netloc]
        client = idle.pop() if idle else httpx.AsyncClient(verify=self._tls)
        try:
            return await client.request(method, url, **options)
        finally:
            idle.append(client)

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._abandon(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _abandon(self) -> None:
        # A cancellation can be swallowed while a connection is being made, so insist.
        while calls := asyncio.all_tasks() - {asyncio.current_task()}:
            for call in calls:
                call.cancel()
            await asyncio.wait(calls, timeout=0.2)
        for client in chain(*self._idle.values()):
            await client.aclose()
