"""The service's own overhead, in real processes, on scripted models."""

import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from benchmarks.speed.slow_models import slow_models
from tests.support import world
from tests.support.daemons import Postgres, Redis
from tests.support.processes import background, environment
from textual_bayes import Client

CONCURRENCY = 8
CALLERS = 20


def job(**sampler):
    usual = {"chains": 1, "warmup": 0, "steps": 1, "moves": {"rewrite": 1}, "feedback_examples": 1}
    return world.job(**usual | sampler)


def calls():
    with slow_models(0) as models, deployed(models) as (client, _):
        for move in ("rewrite", "guided", "regrow"):
            used = run(client, job(steps=20, moves={move: 1})).usage
            hosted = sum(used[role].calls for role in used if role != "surrogate")
            yield f"{move} makes {hosted / 20:g} hosted calls a step"


def chains():
    for name, workers in (("embedded", 0), ("Postgres and Redis", 1)):
        with slow_models() as models, deployed(models, workers) as (client, _):
            run(client, job(moves={"redraw": 1}))  # So that late imports are not counted.
            one, many = (seconds_of(run(client, job(chains=count, steps=4))) for count in (1, 32))
        yield f"{name}: 32 chains take {many / one:.2f} times as long as one ({many:.1f} s, {one:.1f} s)"


def workers():
    rates = []
    for count in (1, 4):
        with slow_models() as models, deployed(models, count, CONCURRENCY) as (client, _):
            started = client.fit(**job(chains=2 * count * CONCURRENCY, steps=10_000, moves={"redraw": 1}))
            time.sleep(14)  # Until every chain has found its start.
            before, start = client.job(started).progress.done, time.monotonic()
            time.sleep(20)
            rates.append((client.job(started).progress.done - before) / (time.monotonic() - start))
    one, four = rates
    yield f"four make {four / one:.2f} times the steps of one ({four:.1f} and {one:.1f} a second)"


def predictions():
    with slow_models() as models, deployed(models) as (client, [server]):
        asked = {"job": run(client, job(moves={"redraw": 1})).id, "input": "q0", "samples": 10}
        direct = np.median(latencies(models["OPENAI_BASE_URL"], "/chat/completions", {}, 1, 9))
        alone = np.median(latencies(server.url, "/predict", asked, 1, 15))
        yield f"one caller: {alone / direct:.2f} times a direct call, at the median"
        first = latencies(server.url, "/predict", asked, CALLERS, 1).max() / direct
        yield f"{CALLERS} callers at once, before any connection is open: {first:.2f} times at worst"
        crowd = latencies(server.url, "/predict", asked, CALLERS, 40)
        median, p99 = np.percentile(crowd, [50, 99]) / direct
        yield f"{CALLERS} callers: {median:.2f} times at the median, {p99:.2f} at p99, and no errors"


def memory():
    with slow_models(0) as models, deployed(models, workers=1) as (client, processes):
        for steps in (1000, 100_000):
            run(client, job(chains=8, steps=steps // 8, moves={"redraw": 1}))
            api, worker = map(peak_megabytes, processes)
            yield f"after {steps:,} steps, the API's peak is {api:.0f} MB, and the worker's {worker:.0f} MB"


@contextmanager
def deployed(models, workers=0, concurrency=32):
    """With no `workers`, one embedded process. It gives a client, and the processes with the API first."""
    with ExitStack() as stack:
        settings = models | {"home": stack.enter_context(tempfile.TemporaryDirectory())}
        if workers:
            settings["database_url"] = stack.enter_context(closing(Postgres())).create_database()
            settings["broker_url"] = stack.enter_context(closing(Redis())).url
        commands = [("serve", "--port", 0), *[("worker", "--concurrency", concurrency)] * workers]
        processes = [stack.enter_context(background(*each, env=environment(**settings))) for each in commands]
        for worker in processes[1:]:
            worker.expect("Working on")
        yield stack.enter_context(Client(processes[0].url)), processes


def run(client, body):
    ended = client.wait(client.fit(**body))
    assert ended.status == "succeeded", ended.error
    return ended


def seconds_of(ended):
    return (ended.finished_at - ended.created_at).total_seconds()


def latencies(url, path, body, callers, each):
    """Every caller asks again as soon as it is answered. A plain client leaves the cores to the server."""

    def call(_):
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            for _ in range(each):
                start = time.perf_counter()
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
                response = connection.getresponse()
                reply = json.loads(response.read())
                yield time.perf_counter() - start
                assert response.status == 200, reply
                assert not reply.get("warnings"), reply

    with ThreadPoolExecutor(callers) as pool:
        return np.concatenate(list(pool.map(list, map(call, range(callers)))))


def peak_megabytes(process):
    """It reads /proc, which needs Linux."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
