"""Sharing the cores among a benchmark's parts, and writing its tables."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

PROCESSES = 2


def run_parts(parts):
    """Each part is a function and its arguments. With the longest first, the processes end together."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // PROCESSES)))
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for future in [pool.submit(*part) for part in parts]:
            future.result()


def table(headers, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headers, ["---"] * len(headers), *rows])
