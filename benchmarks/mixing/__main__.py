"""Make the results page on how well the chains mix, with the default model.

    python -m benchmarks.mixing FOLDER

FOLDER is as for `benchmarks.confidence`. Run it again after an interruption and it goes on where it stopped.
"""

from pathlib import Path

from benchmarks.mixing import chains, proposals
from benchmarks.mixing.page import write_page
from benchmarks.running import data_folder, run_parts

RUNS = Path(__file__).parents[1] / "runs" / "mixing"
PAGE = Path(__file__).parents[2] / "docs" / "results-mixing.md"


def main():
    data = data_folder(__doc__)
    samplers = [(chains.run_chains, name, data, RUNS) for name in chains.SAMPLERS]
    run_parts([*samplers, (proposals.run_proposals, data, RUNS)])
    write_page(RUNS, PAGE)


if __name__ == "__main__":
    main()
