"""What the benchmarks on real tasks share: their argument, the cores, their files and their tables."""

import argparse
import io
import json
import multiprocessing
import os
import subprocess
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PROCESSES = 2
RELEASE = "303eb61"


def data_folder(description):
    """The one argument of a benchmark on real tasks."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    return parser.parse_args().folder


def run_parts(parts):
    """Each part is a function and its arguments. With the longest first, the processes end together."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // PROCESSES)))
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for future in [pool.submit(*part) for part in parts]:
            future.result()


def check_out_release(folder):
    """Puts version 0.1's package and its benchmarks in a folder, which can then go on `PYTHONPATH`."""
    command = ["git", "archive", "--format=zip", RELEASE, "textual_bayes", "benchmarks"]
    archive = subprocess.run(
        command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE
    ).stdout
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)


def table(headers, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headers, ["---"] * len(headers), *rows])


def read_lines(path):
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def append_line(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(value), file=file)


def interval(figure, digits=3):
    return f"{figure.value:.{digits}f} [{figure.low:.{digits}f}, {figure.high:.{digits}f}]" if figure else ""
