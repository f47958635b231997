"""Make the results page on uqlm and GEPA, which it installs into environments of their own.

    python -m benchmarks.peers FOLDER

FOLDER is as for `benchmarks.confidence`. Run it again after an interruption and it goes on where it stopped.
"""

from pathlib import Path

from benchmarks.peers import runs
from benchmarks.peers.contests import CONTESTS
from benchmarks.peers.page import write_page
from benchmarks.running import data_folder, run_parts

RUNS = Path(__file__).parents[1] / "runs" / "peers"
PAGE = Path(__file__).parents[2] / "docs" / "results-peers.md"


def main():
    data = data_folder(__doc__)
    runs.install_peers(RUNS)
    run_parts((runs.run_contest, name, data, RUNS) for name in CONTESTS)
    write_page(RUNS, PAGE)


if __name__ == "__main__":
    main()
