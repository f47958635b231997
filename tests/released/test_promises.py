"""What has been released keeps working. Add to the files in this folder, and never take from them."""

import base64
import json
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from sqlalchemy import LargeBinary, MetaData, null

from tests.released.corrections import corrected
from tests.released.recording import predictions, recorded_service
from tests.released.surface import surface
from tests.support import world
from textual_bayes.ensemble.polling import Rule, is_clear
from textual_bayes.ensemble.prompts import spread
from textual_bayes.migrations import upgrade
from textual_bayes.sampler import templates
from textual_bayes.storage.database import Database
from textual_bayes.task.definition import Question, Task, answer_prefill

HERE = Path(__file__).parent


def test_every_released_name_is_still_there():
    present = surface()

    for line in (HERE / "surface.txt").read_text().splitlines():
        name, _, members = line.partition(":")
        assert set(members.split()) <= set(present[name]), name


def restore(url, revision, tables):
    with closing(Database(url)) as database, database.writing() as connection:
        upgrade(connection, revision)
        schema = MetaData()
        schema.reflect(connection)
        for name, rows in tables.items():
            table = schema.tables[name]
            values = [
                {column: _stored(table.c[column], each) for column, each in row.items()} for row in rows
            ]
            if values:  # In one statement, since a job and its calibration refer to each other.
                connection.execute(table.insert().values(values))


def _stored(column, value):
    if value is None:
        return null()
    return base64.b64decode(value) if isinstance(column.type, LargeBinary) else value


def assert_holds(now, then):
    """A later release may add fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("path", sorted(HERE.glob("database_*.json")), ids=lambda path: path.stem)
def test_a_released_database_opens_whole(path, database_url, tmp_path):
    recorded = json.loads(path.read_text())
    restore(database_url, path.stem.removeprefix("database_"), recorded["tables"])

    with recorded_service(tmp_path, database_url=database_url) as service:
        for route, reply in recorded["replies"].items():
            assert_holds(
                service.http.get(route).json(), corrected(reply) if route.endswith("/live") else reply
            )
        assert service.client.predict("words", "q0").calibrated
        for name, said in recorded.get("predictions", {}).items():
            assert_holds(predictions(partial(service.client.predict, name), name), said)
        for labelling in service.client.labellings():
            download = service.http.get(f"/ui/labellings/{labelling.id}/labelled.csv")
            assert '"input","target","answer"' in download.text  # Only the uploaded file has the targets.

        [stopped] = [job for job in service.client.jobs() if job.status == "budget_exhausted"]
        resumed = service.client.wait(service.client.resume(stopped, budget={}))
        whole = service.run(world.job(chains=1, moves={"rewrite": 1}))
        assert service.prompts(resumed) == service.prompts(whole) != []


@pytest.mark.parametrize("path", sorted(HERE.glob("posteriors_v*.json")), ids=lambda path: path.stem)
def test_released_exports_answer_as_their_jobs_did(path, tmp_path):
    with recorded_service(tmp_path) as service:
        for name, recorded in json.loads(path.read_text()).items():
            job = service.client.import_posterior(recorded["export"])

            assert_holds(predictions(partial(service.client.predict, job), name), recorded["predictions"])
            assert len({each["confidence"] for each in recorded["predictions"]}) > 1


def test_the_words_that_stored_jobs_depend_on():
    """They define a job's prior, its likelihood and its calibration. Other words need a stored version."""

    def system(*task):
        return Task(*task).chat({"system": "P"}, Question("I"))[0].content

    brief = "Write an instruction for an AI assistant{}. It must meet these requirements:\n{}\n\n"
    assert [templates.prior("C", True)[0].content, templates.prior("Ç", False)[0].content] == [
        brief.format("", "C") + "Reply with the instruction only, on one line.",
        brief.format(", in the language of the requirements", "Ç") + "Reply with the instruction only.",
    ]
    assert [system("choice", ("a", "b")), system("number"), system("text"), system("long")] == [
        'P\n\nEnd your reply with "Answer:" and one of: a, b.',
        'P\n\nEnd your reply with "Answer:" and a number.',
        'P\n\nEnd your reply with "Answer:" and a short answer.',
        "P",
    ]
    assert (templates.PROMPT_PREFILL, answer_prefill("R")) == ('Instruction: "', "R\nAnswer:")
    assert Question("I", "C").text == "C\n\nI"


def test_the_voting_that_stored_calibrations_depend_on():
    """Who votes, and when the vote ends, decide what an agreement means."""

    def least_clear(second):
        return next(first for first in count(1) if is_clear([{"a": 1}] * first + [{"b": 1}] * second, 100))

    assert [wave.stop for wave in Rule(30).waves()] == [4, 7, 10, 15, 22, 30]
    assert [least_clear(second) for second in range(4)] == [4, 6, 8, 9]
    assert spread(7, chains=3, per_chain=20) == [(0, 19), (1, 19), (2, 19), (0, 13), (1, 9), (2, 9), (0, 6)]
