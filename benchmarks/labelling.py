"""Labelling a large file: through faults, at ten times the size, and against a provider's concurrency.

    python -m benchmarks.labelling [faults] [size] [pace] [--rows 100000]

The command, the API and the workers are real processes, on Postgres and Redis. The model is scripted, behind
a local HTTP server, and takes one call a row. Processor time and peak memory are read from /proc, on Linux.
"""

import argparse
import asyncio
import csv
import json
import os
import re
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
from aiohttp import web

from benchmarks.speed.provider import in_own_process
from tests.support import hosted, world
from tests.support.daemons import Postgres, Redis
from tests.support.processes import background, environment
from textual_bayes import Client

FIRST_QUESTION = 1000
OUTAGE_SECONDS = 60
CALL_SECONDS = 0.5
PACE_SECONDS = 90
"""About how long each run against the slow model lasts."""


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--concurrency", type=int, default=64, help="for each worker, in the `pace` case")
    options = parser.parse_args()
    with closing(Postgres()) as postgres, closing(Redis()) as redis:
        for name in options.cases:
            CASES[name](lambda concurrency=64: deployed(postgres, redis, concurrency), options)
            print(f"  (load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores)", flush=True)


def through_faults(deploy, options):
    rows = options.rows
    with deploy() as site:
        first, _ = site.start_workers(2)
        command, start = site.label(rows), time.monotonic()
        site.wait_for(rows // 5)
        first.kill()
        site.wait_for(2 * rows // 5)
        command.kill()
        command = site.label(rows)
        site.wait_for(3 * rows // 5)
        site.tell_provider(down_seconds=OUTAGE_SECONDS)
        site.finish(command, rows)
        bill = site.tell_provider()
    print(f"{rows:,} rows through a killed worker, a killed client and an outage of {OUTAGE_SECONDS} s:")
    print(f"  every row is there once, in order and right, after {time.monotonic() - start:.0f} s")
    calls, repeated = bill["calls"], bill["repeated"]
    print(f"  {repeated:,} of {calls:,} calls were repeats: {repeated / calls:.2%}")
    print(f"  the outage turned away {bill['refused']:,} more: {bill['refused'] / bill['calls']:.2%}")


def ten_times(deploy, options):
    measured = []
    for rows in (options.rows // 10, options.rows):
        with deploy() as site:
            [worker] = site.start_workers(1)
            idle, start = [cpu_seconds(each) for each in (site.server, worker)], time.monotonic()
            peak = site.finish(site.label(rows), rows)
            figures = {
                "seconds": time.monotonic() - start,
                "CPU seconds of the API and the worker": sum(map(cpu_seconds, (site.server, worker)))
                - sum(idle),
                "MB in the command": peak,
                "MB in the API": peak_megabytes(site.server),
                "MB in the worker": peak_megabytes(worker),
            }
        measured.append(figures)
    print(f"{options.rows // 10:,} rows against {options.rows:,}:")
    for name, small in measured[0].items():
        print(
            f"  {name}: {small:,.0f} and {measured[1][name]:,.0f}, or {measured[1][name] / small:.2f} times"
        )


def against_concurrency(deploy, options):
    rates = []
    for workers in (1, 4):
        allowed = workers * options.concurrency
        rows = round(PACE_SECONDS * allowed / CALL_SECONDS)
        with deploy(options.concurrency) as site:
            site.start_workers(workers)
            site.tell_provider(call_seconds=CALL_SECONDS)
            idle, command = site.live_seconds(), site.label(rows)
            site.wait_for(rows // 4)
            busy = site.live_seconds()
            site.finish(command, rows)
            bill = site.tell_provider()
        rates.append(rows / bill["seconds"])
        share = bill["calls"] * CALL_SECONDS / bill["seconds"] / allowed
        print(f"{workers} x {options.concurrency} calls: {share:.0%} busy, {rates[-1]:.1f} rows a second")
        print(f"  a live prediction took {idle * 1000:.0f} ms before, and {busy * 1000:.0f} ms meanwhile")
    print(f"four workers give {rates[1] / rates[0]:.2f} times one")


CASES = {"faults": through_faults, "size": ten_times, "pace": against_concurrency}


class Site:
    """A site is an API with a fitted job, and the workers and commands that a case starts."""

    def __init__(self, stack, env, provider, folder):
        self._stack, self._env, self._provider, self._folder = stack, env, provider, folder
        self.server = self._start("serve", "--port", 0)
        until_ready(self.server, "Serving")
        self._client = stack.enter_context(Client(self.server.url))

    def start_workers(self, count):
        workers = [self._start("worker") for _ in range(count)]
        for worker in workers:
            until_ready(worker, "Working on")
        job = self._client.wait(self._client.fit(**hosted.job(voting={"samples": 1})))
        assert job.status == "succeeded", job.error
        return workers

    def label(self, rows):
        if not (source := self._folder / "rows.csv").exists():
            with source.open("w", newline="") as file:
                csv.writer(file).writerow(("id", "text", "note"))
                csv.writer(file).writerows((f"{row:07}", question(row), "a, b") for row in range(rows))
        return self._start(
            "label", "openai", source, "--output", self._folder / "out.csv", "--url", self.server.url
        )

    def wait_for(self, rows):
        while not any(run.progress.done >= rows or not run.is_active for run in self._client.labellings()):
            time.sleep(1)

    def finish(self, command, rows):
        """Waits for the command, checks its file, and returns its peak memory."""
        _, status, usage = os.wait4(command.pid, 0)
        assert status == 0, command.output
        with (self._folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            for row, cells in zip(range(rows), csv.DictReader(file), strict=True):
                expected = f"{row:07}", question(row), world.right_answer(question(row)), ""
                assert (cells["id"], cells["text"], cells["answer"], cells["error"]) == expected, cells
        return usage.ru_maxrss / 1024

    def live_seconds(self):
        """Returns the median time of some predictions."""
        times = []
        for number in range(15):
            start = time.monotonic()
            self._client.predict("openai", f"q{number}")
            times.append(time.monotonic() - start)
        return statistics.median(times)

    def tell_provider(self, **changes):
        """Changes how the provider behaves, and returns its bill for the file's rows."""
        return httpx.post(self._provider, json=changes, trust_env=False, timeout=60).json()

    def _start(self, *arguments):
        return self._stack.enter_context(background(*arguments, env=self._env))


@contextmanager
def deployed(postgres, redis, concurrency):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        provider = stack.enter_context(in_own_process(_provide))
        providers = json.dumps({"openai": {"base_url": provider, "concurrency": concurrency}})
        shared = {"database_url": postgres.create_database(), "broker_url": redis.url}
        yield Site(stack, environment(home=folder, providers=providers, **shared), provider, folder)


def until_ready(process, words):
    """Waits for a process to start, however long a busy machine takes over it."""
    while words not in process.output:
        assert process.poll() is None, process.output
        time.sleep(0.5)


def question(row):
    return f"q{FIRST_QUESTION + row} " + "word " * 29 + "end"


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def _provide(listener):
    asked = Counter()
    state = {"call_seconds": 0, "up_at": 0, "refused": 0, "first": None, "last": 0}

    async def chat(request):
        text = (await request.json())["messages"][-1]["content"]
        if time.monotonic() < state["up_at"]:
            state["refused"] += 1
            return web.json_response({"error": {"message": "down"}}, status=503)
        if is_of_file := (row := world.row_of(text)) >= FIRST_QUESTION:
            asked[row] += 1
            state["first"] = state["first"] or time.monotonic()
        await asyncio.sleep(state["call_seconds"])
        state["last"] = time.monotonic() if is_of_file else state["last"]
        choice = {"message": {"content": f"Answer: {world.right_answer(text)}"}, "finish_reason": "stop"}
        return web.json_response(
            {"choices": [choice], "usage": {"prompt_tokens": 70, "completion_tokens": 5}}
        )

    async def control(request):
        changes = await request.json()
        state["up_at"] = max(state["up_at"], time.monotonic() + changes.pop("down_seconds", 0))
        state.update(changes)
        calls, seconds = asked.total(), state["last"] - (state["first"] or 0)
        bill = {
            "calls": calls,
            "repeated": calls - len(asked),
            "refused": state["refused"],
            "seconds": seconds,
        }
        return web.json_response(bill)

    app = web.Application()
    app.add_routes([web.post("/chat/completions", chat), web.post("/", control)])
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)


if __name__ == "__main__":
    main()
