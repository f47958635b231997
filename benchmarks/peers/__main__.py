"""Compare Textual Bayes with its peers, and write the results page.

    python -m benchmarks.peers FOLDER [--tasks TASK ...] [--methods METHOD ...]

FOLDER is as for `benchmarks.convergence`. A part is one method on one task. A part whose marks are in
`benchmarks/peers/marks` is skipped, and so is one that another such command is running. An interrupted part
goes on where it stopped, so give the command again if TLM's process crashes as it exits. To run one
afresh, delete its marks and its folder in `benchmarks/runs/peers`.
"""

import argparse
import math
import multiprocessing
import os
import sys
import time
from pathlib import Path

from benchmarks.peers import embeddings, one_prompt, programs
from benchmarks.peers.contests import CONTESTS
from benchmarks.peers.page import METHODS, write_page
from benchmarks.peers.parts import FEW, ROOT, Part, holding

PAGE = ROOT / "docs" / "results-peers.md"
RUNNERS = {
    "embeddings": embeddings.run,
    "prompt": one_prompt.run,
    "ours": programs.run_ours,
    "released": programs.run_released,
    "gepa": programs.run_gepa,
    "uqlm": programs.run_uqlm,
    "tlm": programs.run_tlm,
}
MAIN_TASKS = ("trec", "sentiment", "ag_news")
ROUNDS = (
    (CONTESTS, ["embeddings", f"embeddings{FEW}", "prompt", f"prompt{FEW}"]),
    (MAIN_TASKS, ["released"]),
    (MAIN_TASKS, ["uqlm", "gepa"]),
    (MAIN_TASKS, [f"released{FEW}"]),
    (CONTESTS, ["uqlm"]),
    (CONTESTS, ["gepa"]),
    (MAIN_TASKS, ["tlm"]),
    (CONTESTS, ["released"]),
    (CONTESTS, METHODS),
)
"""The cheap and the telling parts come first, for a run that is cut short."""
ALLOCATOR = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}
"""With these, glibc reuses the memory of one pass for the next, which is faster than asking for it again."""


def main():
    arguments, failed = parse_arguments(), []
    os.environ.update(ALLOCATOR | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    order = dict.fromkeys((task, method) for tasks, methods in ROUNDS for task in tasks for method in methods)
    for task, method in order:
        part = Part(task, method, arguments.folder.resolve(), arguments.compared_only)
        if task not in arguments.tasks or method not in arguments.methods or not part.is_planned:
            continue
        if core_minutes() > arguments.core_minutes:
            log(f"{part} is left, as the time is spent")
        elif not attempt(part):
            failed.append(part)
    if not arguments.no_page:
        write_page(arguments.folder, PAGE)
    sys.exit(f"These parts failed: {', '.join(map(str, failed))}" if failed else None)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=CONTESTS, default=CONTESTS)
    parser.add_argument(
        "--methods", nargs="*", choices=METHODS, default=METHODS, help="with none, only write the page"
    )
    parser.add_argument(
        "--compared-only", action="store_true", help="leave out the test rows that not every method answers"
    )
    parser.add_argument("--core-minutes", type=float, default=math.inf, help="start no part after so many")
    parser.add_argument("--no-page", action="store_true", help="leave the page as it is")
    return parser.parse_args()


def attempt(part):
    """Runs a part that is free and unfinished, in a process of its own. It returns False if that fails."""
    with holding(str(part), wait=False) as is_free:
        if part.is_finished or not is_free:
            return True
        log(f"{part} starts")
        before = core_minutes()
        process = multiprocessing.get_context("spawn").Process(target=RUNNERS[part.family], args=[part])
        process.start()
        process.join()
        ending = "fails" if process.exitcode else "ends"
        log(f"{part} {ending} after {core_minutes() - before:.1f} core-minutes")
        return not process.exitcode


def core_minutes():
    times = os.times()
    return (times.children_user + times.children_system) / 60


def log(message):
    print(time.strftime("%H:%M:%S"), message, flush=True)


if __name__ == "__main__":
    main()
