"""How long a job's page takes to open in Chromium, with its charts, for a short job and a very long one."""

import statistics
import tempfile
import time

from tests.support import world
from tests.support.browser import chromium, visiting
from tests.support.service import scripted_service

STEPS = (100, 50_000)
CHAINS = 4
VISITS = 5


def seconds_to_open(browser, url, path):
    with visiting(browser, url) as page:  # With an empty cache.
        start = time.perf_counter()
        page.goto(path, wait_until="load").finished()
        seconds = time.perf_counter() - start
        assert page.locator(".chart").evaluate_all("all => all.every(x => x.naturalWidth)")
    return seconds


def pages():
    with tempfile.TemporaryDirectory() as home, scripted_service(home) as service, chromium() as browser:
        jobs = [service.run(world.job(chains=CHAINS, warmup=0, steps=steps // CHAINS)) for steps in STEPS]
        paths = [f"/ui/jobs/{job.id}" for job in jobs]
        yield f"a server's first page opens in {seconds_to_open(browser, service.url, paths[-1]):.2f} s"
        for name, query in (("all steps", ""), ("filtered", "?outcome=invalid")):
            short, long = (
                statistics.median(seconds_to_open(browser, service.url, path + query) for _ in range(VISITS))
                for path in paths
            )
            yield f"{name}: the long job takes {long / short:.2f} times as long as the short ({long:.2f} s)"
