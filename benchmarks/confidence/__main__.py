"""Make the results page on confidence, with real local models.

    python -m benchmarks.confidence FOLDER

FOLDER holds sentiment/, trec/ and triviaqa/, each with train.jsonl and test.jsonl. Run it again after an
interruption and it goes on where it stopped. Once the raw answers are saved, it only scores them again.
"""

from pathlib import Path

from benchmarks import tasks
from benchmarks.confidence import runs
from benchmarks.running import data_folder, run_parts

RUNS = Path(__file__).parents[1] / "runs" / "confidence"
PAGE = Path(__file__).parents[2] / "docs" / "results-confidence.md"


def main():
    data = data_folder(__doc__)

    comparisons = [(runs.compare_with_baselines, task, data, RUNS) for task in reversed(tasks.TASKS)]
    run_parts([*comparisons, (runs.compare_likelihoods, data, RUNS)])

    from benchmarks.confidence.page import write_page

    write_page(RUNS, PAGE)


if __name__ == "__main__":
    main()
