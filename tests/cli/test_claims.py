import csv
import json
from pathlib import Path

import pytest

from tests.support.biographer import Biographer, is_true, subjects
from tests.support.service import scripted_service
from textual_bayes.errors import InvalidInput
from textual_bayes.files.claims import read_labelled_claims
from textual_bayes.files.writing import as_text, from_text

BIOGRAPHIES = Path(__file__).parents[2] / "examples" / "paper" / "biographies.json"
SHEET = "answer_number,input,claim,score,correct,labelled_by,job\n"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("home"), chat=Biographer()) as service:
        yield service


def test_export_label_calibrate_filter_and_plot(run, write, tmp_path):
    flags = ["--job-file", BIOGRAPHIES, "--initial-prompt", "a", "--moves", "regrow", "--json"]
    job, sheet = json.loads(run("fit", write(subjects(2, 0)), *flags))["id"], tmp_path / "claims.csv"
    run("claims", "export", job, write([{"input": "=q7"}, *subjects(11)]), "--output", sheet)

    with sheet.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["input"], rows[0]["claim"][:4]) == ("'=q7", "'=q7")
    with pytest.raises(InvalidInput, match="line 2: correct must be yes or no"):
        run("claims", "calibrate", job, sheet)
    with sheet.open("w", newline="") as file:  # As a spreadsheet might save it: sorted, and with semicolons.
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"correct": is_true(row["claim"])} for row in sorted(rows, key=lambda row: row["score"])
        )

    assert "Calibrated on 12 answers" in run("claims", "calibrate", job, sheet, "--alpha", "0.2")
    filtered = run("claims", "filter", job, "q1", "--answer", "q1 myth 99.")
    assert all(part in filtered for part in ("Abstained", "Dropped", "probability 80% or more"))
    assert run("claims", "split", job, "q1", "q1 fact 1. q1 myth 2.") == "q1 fact 1.\nq1 myth 2.\n"
    assert "judged doubtful" in run("claims", "score", job, "q1", "--judge")
    for command in (["split", job, "q1", "q1 fact 1."], ["score", job, "q1"], ["filter", job, "q1"]):
        with pytest.raises(InvalidInput, match="timeout_seconds"):
            run("claims", *command, "--timeout-seconds", "0")
    assert "claims removed" in run("evaluate", job, write(subjects(4, 500)), "--plot", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_an_export_keeps_to_what_can_be_calibrated(run, write, service, tmp_path, monkeypatch):
    flags = ["--job-file", BIOGRAPHIES, "--initial-prompt", "a", "--moves", "regrow", "--json"]
    job, sheet = json.loads(run("fit", write(subjects(2, 0)), *flags))["id"], tmp_path / "claims.csv"
    monkeypatch.setattr("textual_bayes.schemas.claims.MOST_LABELLED_CLAIMS", 0)

    with pytest.raises(InvalidInput, match="no row got an answer"):
        run("claims", "export", job, write(subjects(3)), "--output", sheet)
    assert not sheet.exists()


def read(tmp_path, rows):
    (tmp_path / "sheet.csv").write_text(SHEET + rows)
    return read_labelled_claims(tmp_path / "sheet.csv", "job_1")


def test_a_sheet_keeps_answers_apart_and_one_label_of_the_judges_marks_it(tmp_path):
    sheet = read(tmp_path, '1,a,x,"-1,5",YES,\n2,b,,,,\n1,a,y,2,n,judge\n1,c,z,0,1,me\n')

    assert [
        [(claim["score"], claim["correct"]) for claim in answer["claims"]] for answer in sheet.answers
    ] == [
        [(-1.5, True), (2, False)],
        [],
        [(0, True)],
    ]
    assert sheet.labelled_by == "judge"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,x,nan,yes,\n", "line 2: the score"),
        (",a,x,1,yes,\n", "answer_number is empty"),
        ("1,a,x,1,yes,,job_2\n", "another job"),
        ("1,a,x,1,yes,\nChecked on Monday\n", "line 3: input is empty"),
        ("", "holds no claims"),
    ],
)
def test_a_bad_sheet_is_explained(tmp_path, rows, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, rows)


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@x", " =x", "\tx", "'=x", "'tis", "plain"])
def test_text_never_becomes_a_formula_and_comes_back_the_same(text):
    assert as_text(text).lstrip()[0] not in "=+-@"
    assert from_text(as_text(text)) == text
