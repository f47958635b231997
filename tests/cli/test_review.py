"""Listing and exporting stored predictions and a job's rows from the command line."""

import csv
import json

import openpyxl
import pytest

from tests.api.test_rows import FLIPPED, flipped_job
from tests.support.helpdesk import Helpdesk
from tests.support.service import scripted_service
from textual_bayes import read_examples
from textual_bayes.errors import InvalidInput

FORMULA = '=HYPERLINK("x") Ticket 7 [bold]\x1b[2J'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("home"), chat=Helpdesk(skill=0.85)) as service:
        yield service


@pytest.fixture
def job(service):
    job = service.run_once(flipped_job())
    yield job
    service.client.delete(job)


def test_predictions_are_printed_and_exported_with_their_text_as_text(service, job, run, tmp_path):
    assert run("predictions", "desk") == "There are none.\n"
    served = [service.client.predict(job, text) for text in ("Ticket 1", "Ticket 2", FORMULA)]
    service.client.feedback(served[2].id, "fraud")

    printed = run("predictions", "desk", "--limit", 2)
    assert [each.id in printed for each in served] == [False, True, True]
    assert "There are more" in printed
    assert "\x1b" not in printed
    waiting = json.loads(run("predictions", "desk", "--no-feedback", "--json"))
    assert [each["input"] for each in waiting] == ["Ticket 2", "Ticket 1"]

    for name in ("out.csv", "out.xlsx", "out.jsonl"):
        assert "Wrote 1 row" in run("predictions", "desk", "--feedback", "-o", tmp_path / name)
    [row] = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (row["id"], row["input"]) == (served[2].id, f"'{FORMULA}")
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["C2"]
    assert (cell.data_type, cell.value[:10]) == ("s", FORMULA[:10])
    assert read_examples(tmp_path / "out.jsonl") == [{"input": FORMULA, "target": "fraud"}]


def test_a_text_too_long_for_a_workbook_is_not_cut_short(service, job, run, tmp_path):
    service.client.predict(job, "Ticket 1 " + "long " * 7000)

    with pytest.raises(InvalidInput, match="write CSV instead"):
        run("predictions", "desk", "-o", tmp_path / "out.xlsx")

    assert list(tmp_path.iterdir()) == []


def test_rows_come_with_the_suspect_labels_first(job, run, tmp_path):
    first = json.loads(run("rows", "desk", "--json", "--limit", len(FLIPPED)))
    assert {row["row"] for row in first} == FLIPPED
    assert "looks like" in run("rows", "desk", "--suspect")
    assert f"Wrote {len(FLIPPED)} rows" in run("rows", "desk", "--suspect", "-o", tmp_path / "rows.parquet")


@pytest.mark.parametrize(("name", "fault"), [("kept.csv", "exists already"), ("out.doc", "must end in")])
def test_an_export_never_overwrites_or_guesses_a_format(job, run, tmp_path, name, fault):
    (tmp_path / "kept.csv").write_text("mine")

    with pytest.raises(InvalidInput, match=fault):
        run("rows", "desk", "--output", tmp_path / name)

    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]
