"""How long a job's page takes to open in Chromium, with its charts, for a short job and a very long one.

python -m benchmarks.dashboard [DATABASE_URL]
"""

import statistics
import sys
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


def main(database_url=None):
    with (
        tempfile.TemporaryDirectory() as home,
        scripted_service(home, database_url=database_url) as service,
        chromium() as browser,
    ):
        jobs = [service.run(world.job(chains=CHAINS, warmup=0, steps=steps // CHAINS)) for steps in STEPS]
        print(f"The first page: {seconds_to_open(browser, service.url, f'/ui/jobs/{jobs[-1].id}'):.2f} s")
        for query in ("", "?outcome=invalid"):
            short, long = (
                statistics.median(
                    seconds_to_open(browser, service.url, f"/ui/jobs/{job.id}{query}") for _ in range(VISITS)
                )
                for job in jobs
            )
            print(f"{query or 'All steps'}: {short:.2f} s, and {long:.2f} s ({long / short:.2f} times)")


if __name__ == "__main__":
    main(*sys.argv[1:])
