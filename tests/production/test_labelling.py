"""A file is labelled through a killed worker, a killed command and an outage, on Postgres and Redis."""

import csv
import threading
from collections import Counter

import pytest

from tests.support import hosted, world
from tests.support.processes import forked
from tests.support.servers import content_text, failure
from tests.support.waiting import until
from textual_bayes.jobs.labelling.phases import SAVE_ROWS, SPARE_LANES
from textual_bayes.models.registry import JOB_CALLS

pytestmark = pytest.mark.slow

ROWS = 600
SLICES = 2


def test_no_row_is_lost_doubled_or_moved(cluster, tmp_path):
    texts, source, out = [f"q{1000 + row}" for row in range(ROWS)], tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("id,text\n" + "".join(f"{row},{text}\n" for row, text in enumerate(texts)))
    command = ("label", "openai", source, "--output", out, "--url", cluster.api.url)
    paid, is_up, client = Counter(), threading.Event(), cluster.client

    def respond(call):
        if paid.total() >= ROWS // 2 and not is_up.is_set():
            return failure(503, "down")
        paid[content_text(call.body["messages"][-1]["content"])] += 1
        return hosted.right(call)

    cluster.provider.respond = hosted.right
    [worker] = cluster.start_workers(concurrency=SLICES, retry_attempts=2)
    client.wait(client.fit(**hosted.job(voting={"samples": 1})))
    cluster.provider.respond = respond
    with forked(*command, env=cluster.env) as first:
        until(lambda: paid.total() >= ROWS // 4)
        worker.kill()
        first.expect("Labelling 600 rows")
    cluster.start_workers(concurrency=SLICES, retry_attempts=2)
    with forked(*command, env=cluster.env) as second:
        until(lambda: next(client.labellings()).waiting)
        is_up.set()
        assert second.wait(120) == 0, second.output

    with out.open(encoding="utf-8-sig") as file:
        rows = [(row["id"], row["text"], row["answer"]) for row in csv.DictReader(file)]
    assert rows == [(str(row), text, world.right_answer(text)) for row, text in enumerate(texts)]
    [run] = client.labellings()
    assert (run.progress.done, run.counts.answered) == (ROWS, ROWS)
    # Only what the killed worker had in flight or unsaved is asked again, however long the file is.
    assert paid.total() - ROWS <= SPARE_LANES * JOB_CALLS + SLICES * SAVE_ROWS
