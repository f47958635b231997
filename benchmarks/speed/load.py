"""A real `serve` process under many callers, and with providers that hang or straggle. It needs Linux."""

import asyncio
import json
import os
import re
import signal
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import NamedTuple

import aiohttp
import httpx
import numpy as np

from benchmarks.running import check_out_release
from benchmarks.speed.provider import OUTPUT_TOKENS, paced_provider
from tests.support import hosted, world
from tests.support.processes import background, environment
from tests.support.servers import surrogate_server
from tests.support.waiting import until
from textual_bayes.settings import Settings
from textual_bayes.web.server import allow_many_sockets

LIMIT = Settings.model_fields["predictions_at_once"].default
PRICE = {"input": 2, "output": 10}


class Reply(NamedTuple):
    status: int
    seconds: float
    body: dict
    retry_after: str | None


class Server:
    """A server is one `serve` process, with the means to call it and to look at it from outside."""

    def __init__(self, process):
        self.process, self.url = process, process.url

    def fit(self, body):
        path = f"{self.url}/jobs/{httpx.post(f'{self.url}/jobs', json=body).raise_for_status().json()['id']}"
        until(lambda: httpx.get(path).json()["status"] not in ("queued", "running"))
        assert httpx.get(path).json()["status"] == "succeeded", httpx.get(path).json()["error"]

    async def post(self, path, body):
        """Each caller has a connection of its own."""
        start = time.perf_counter()
        async with aiohttp.request("POST", self.url + path, json=body) as response:
            reply, wait = await response.json(content_type=None), response.headers.get("Retry-After")
        return Reply(response.status, time.perf_counter() - start, reply, wait)

    def predict(self, question, job="openai", **options):
        return self.post("/predict", {"job": job, "input": question, **options})

    async def page(self, path):
        async with aiohttp.request("GET", self.url + path, raise_for_status=True) as response:
            return await response.text()

    def status(self, field):
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    @property
    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serve(provider, home=None, **settings):
    providers = json.dumps({name: {"base_url": provider} for name in ("openai", "other")})
    usual = {"providers": providers, "embedding_model": "none", "requests_per_minute": 10**6}
    with tempfile.TemporaryDirectory() as fresh:
        env = environment(home=home or fresh, **usual | settings)
        with background("serve", "--port", 0, env=env) as process:
            yield Server(process)


def job(provider="openai"):
    """It answers by the default plain vote, which is four calls when they agree."""
    return hosted.job(provider, voting={})


def with_provider(benchmark):
    @wraps(benchmark)
    def run():
        async def lines(provider):
            return [line async for line in benchmark(provider)]

        allow_many_sockets()
        with paced_provider() as provider:
            return asyncio.run(lines(provider))

    return run


async def spread(ask, callers, seconds, each=1):
    """The callers start evenly over some seconds, and each asks again as soon as it is answered."""

    async def call(place):
        await asyncio.sleep(seconds * place / callers)
        return [await ask() for _ in range(each)]

    return [reply for replies in await asyncio.gather(*map(call, range(callers))) for reply in replies]


def seconds(replies, percentile=50):
    assert {each.status for each in replies} == {200}, Counter(str(each.body)[:200] for each in replies)
    return np.percentile([each.seconds for each in replies], percentile)


def billed(provider):
    bill = httpx.get(provider).json()
    usd = (bill["input_tokens"] * PRICE["input"] + bill["calls"] * OUTPUT_TOKENS * PRICE["output"]) / 1e6
    return np.array([bill["calls"], usd])


@with_provider
async def hung(provider):
    with serve(provider) as server:
        server.fit(job())
        server.fit(job("other"))

        def ask():
            return spread(lambda: server.predict("q0 wait=0.5"), 4, 0.5, 10)

        before, start = seconds(await ask()), time.monotonic()
        stuck = asyncio.create_task(spread(lambda: server.predict("q0 wait=9999", "other"), 200, 0))
        during = await ask()
        feedback = await server.post("/feedback", {"prediction": during[0].body["id"], "target": "yes"})
        assert feedback.status == 200, feedback
        while "&#39;other&#39; has not answered" not in await server.page("/ui/operations"):
            await asyncio.sleep(0.5)
        named = time.monotonic() - start
        stuck.cancel()
    yield f"beside 200 stuck callers, another job takes {seconds(during) / before:.2f} times as long"
    yield f"/feedback and the dashboard answer, and operations names the provider after {named:.0f} s"


@with_provider
async def crowd(provider):
    with serve(provider) as server:
        server.fit(job())

        def ask():
            return server.predict("q0 wait=5")

        alone, asking, threads = seconds([await ask()]), asyncio.create_task(spread(ask, 300, 5, 4)), 0
        while not asking.done():
            threads = max(threads, server.status("Threads"))
            await asyncio.sleep(0.1)
        p99 = seconds(asking.result(), 99) / alone
        yield f"300 callers and a 5 s model: {p99:.2f} times a lone prediction at p99, with {threads} threads"


@with_provider
async def flood(provider):
    """Ten times the limit of callers arrive in the time that the model takes to answer one."""
    with serve(provider) as server:
        server.fit(job())
        await spread(lambda: server.predict("q0 wait=5"), LIMIT, 4)
        at_limit = server.status("VmHWM")
        for wait in (20, 5):
            replies = await spread(partial(server.predict, f"q0 wait={wait}"), 10 * LIMIT, wait)
            refused = [each for each in replies if each.status != 200]
            assert {(each.status, each.retry_after) for each in refused} == {(503, "1")}
            yield (
                f"{len(replies):,} callers in {wait} s: {len(refused):,} are refused, the slowest after "
                f"{max(each.seconds for each in refused):.2f} s, and peak memory is "
                f"{server.status('VmHWM') / at_limit:.2f} times that at the limit"
            )


@with_provider
async def cpu(provider):
    body = world.job(chains=1, warmup=0, steps=2, moves={"regrow": 1}) | {"name": "openai"}
    body["models"] = {"answer": "openai/answerer"}
    with tempfile.TemporaryDirectory() as release, surrogate_server() as surrogate:
        check_out_release(release)
        with (
            serve(provider, surrogate_url=surrogate, PYTHONPATH=release) as old,
            serve(provider, surrogate_url=surrogate) as new,
        ):
            for server in (old, new):
                server.fit(body)
                await server.predict("q0")
            for calls in (4, 10):
                # They take turns, so that both meet the same noise.
                rounds = [[await _milliseconds(each, calls) for each in (old, new)] for _ in range(5)]
                then, now = np.mean(rounds, axis=0)
                yield f"{calls} calls: {now / then:.2f} times version 0.1's CPU ({now:.1f} ms, {then:.1f} ms)"


async def _milliseconds(server, calls):
    start = server.cpu_seconds
    replies = await spread(lambda: server.predict("q0 wait=0.1", samples=calls), 8, 0.1, 15)
    assert {each.body["samples"]["used"] for each in replies} == {calls}
    return 1000 * (server.cpu_seconds - start) / len(replies)


@with_provider
async def stragglers(provider):
    with serve(provider) as server:
        server.fit(job())
        before = billed(provider)
        replies = await spread(lambda: server.predict("q0 wait=0.5 straggle"), 20, 0.5, 75)
        more = (billed(provider) - before)[0] / sum(each.body["samples"]["used"] for each in replies) - 1
    yield f"p99 is {seconds(replies, 99) / seconds(replies):.2f} times the median, for {more:.1%} more calls"


@with_provider
async def ledger(provider):
    def charged():
        [balance] = httpx.get(f"{server.url}/spending").json()["items"]
        return np.array([balance["usd"] + balance["reserved_usd"], billed(provider)[1]])

    def ratio():
        ours, real = charged() - before
        return f"{ours / real:.1f} times the real cost (${ours:.4f}, ${real:.4f})"

    with tempfile.TemporaryDirectory() as home:
        settings = {"home": home, "daily_usd": 5, "prices": json.dumps({"openai/answerer": PRICE})}
        with serve(provider, **settings) as server:
            server.fit(job())
            before = charged()
            await spread(lambda: server.predict("q0 wait=9999", timeout_seconds=1), 10, 0)
            yield f"ten timed-out predictions are charged {ratio()}"

            before, calls = charged(), billed(provider)[0]
            asking = asyncio.create_task(spread(lambda: server.predict("q0 wait=9999"), 40, 0))
            while billed(provider)[0] < calls + 40 * 4:
                await asyncio.sleep(0.1)
            server.process.send_signal(signal.SIGKILL)
            await asyncio.gather(asking, return_exceptions=True)
        with serve(provider, **settings) as server:
            until(lambda: not httpx.get(f"{server.url}/spending").json()["items"][0]["reserved_usd"])
            yield f"a kill under 40 callers is charged {ratio()}, and its reservations lapse"
