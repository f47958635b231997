"""Make the results page on confidence, with real local models.

    python -m benchmarks.confidence FOLDER

FOLDER holds sentiment/, trec/ and triviaqa/, each with train.jsonl and test.jsonl. Run it again after an
interruption and it goes on where it stopped. Once the raw answers are saved, it only scores them again.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.confidence import runs, tasks

RUNS = Path(__file__).parents[1] / "runs" / "confidence"
PAGE = Path(__file__).parents[2] / "docs" / "results-confidence.md"
PROCESSES = 2


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    data = parser.parse_args().folder

    # The longest first, so that the processes end together.
    parts = {task.name: (runs.compare_with_baselines, task) for task in reversed(tasks.TASKS)}
    parts[f"hosted-{runs.LIKELIHOODS[-1]}"] = (runs.compare_likelihoods,)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // PROCESSES)))
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        unsaved = [part for name, part in parts.items() if not (RUNS / f"{name}.json").exists()]
        for future in [pool.submit(*part, data, RUNS) for part in unsaved]:
            future.result()

    from benchmarks.confidence.page import write_page

    write_page(RUNS, PAGE)


if __name__ == "__main__":
    main()
