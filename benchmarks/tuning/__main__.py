"""Make the results page on the sampler's defaults, from training rows alone.

    python -m benchmarks.tuning FOLDER

FOLDER is as for `benchmarks.confidence`, with xquad_en/ too. Run it again after an interruption and it goes
on where it stopped.
"""

from pathlib import Path

from benchmarks.running import data_folder, run_parts
from benchmarks.tasks import TASKS
from benchmarks.tuning import pools, unanswerable

RUNS = Path(__file__).parents[1] / "runs" / "tuning"
PAGE = Path(__file__).parents[2] / "docs" / "results-defaults.md"


def main():
    data = data_folder(__doc__)
    scoring = [(pools.score_pool, task, data, RUNS) for task in reversed(TASKS)]
    run_parts([*scoring, (unanswerable.evaluate, data, RUNS)])

    from benchmarks.tuning.page import write_page

    write_page(data, RUNS, PAGE)


if __name__ == "__main__":
    main()
