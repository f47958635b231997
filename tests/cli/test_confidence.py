"""The commands that calibrate and evaluate, against a server in this process."""

import csv
import json
from pathlib import Path

import pytest

from tests.support import world
from tests.support.answerers import EasyAndHard
from tests.support.service import scripted_service
from tests.support.stepping import small_job
from textual_bayes.cli import output, predict
from textual_bayes.errors import InvalidInput, NotFound

PAPER = Path(__file__).parents[2] / "examples" / "paper"
FIT = [
    "--constraints",
    "Alternate.",
    "--choices",
    "yes,no",
    "--answer-model",
    "openai/x",
    "--moves",
    "regrow",
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("home"), chat=EasyAndHard()) as service:
        yield service


def test_a_fit_that_falls_short_says_why_it_left_the_name(run, write, service):
    live = service.run(small_job("bounded", name="live"))
    refit = ["fit", write(world.rows(3)), *FIT, "--chains", "1", "--steps", "1", "--name", "live", "--json"]

    held_back = json.loads(run(*refit, "--max-error", "0.2"))
    run(*refit, "--no-promote")

    assert "not promoted" in held_back["warnings"][0]
    assert service.client.job("live").id == live.id
    assert json.loads(run(*refit, "--max-error", "0.2", "--promote"))["id"] == service.client.job("live").id


def test_from_a_file_to_a_checked_confidence(run, write):
    flags = ["--decider", "agreement", "--chains", "2", "--warmup", "0", "--steps", "2", "--max-error", "0.2"]
    fitted = run("fit", write(world.rows(120)), *FIT, *flags, "--name", "words")
    prediction = json.loads(run("predict", "words", "q1", "--json"))
    evaluated = run("evaluate", "words", write(world.rows(40, 500)), "--methods", "posterior, cot")

    assert "Calibrated on 70 rows" in fitted
    assert run("predict", "words", "q1").startswith(
        f"no  (confidence {prediction['confidence']:.0%}; agreement"
    )
    assert "Abstained" in run("score", "words", "q1", "yes")
    for command in (["predict", "words", "q1"], ["score", "words", "q1", "yes"]):
        with pytest.raises(InvalidInput, match="timeout_seconds"):
            run(*command, "--timeout-seconds", "0")
    assert run("feedback", prediction["id"], "no") == "Noted: the prediction was right.\n"
    assert all(part in evaluated for part in ("Calibrated confidence", "floor", "cot", "Cost of a row"))
    assert run("jobs", "show", evaluated.split()[1]) == evaluated

    recalibrated = run("recalibrate", prediction["job"], write(world.rows(30, 900)))
    shown = run("jobs", "show", "words")

    assert "Calibrated on 30 rows" in recalibrated
    assert (shown.count("cal_"), shown.count("eval_"), shown.count("in use")) == (2, 1, 1)


def test_a_start_without_a_file(run):
    assert "independent draws from the prior" in run("fit", *FIT[:6], "--objective", "prior")


@pytest.mark.parametrize("name", ["aime", "simpleqa", "qasper"])
def test_the_papers_job_files_run(run, write, name):
    arguments = ["--job-file", PAPER / f"{name}.json", "--moves", "regrow", "--initial-prompt", "a", "--json"]

    job = json.loads(run("fit", write(world.rows(4)), *arguments))
    evaluation = json.loads(
        run("evaluate", name, write(world.rows(2, 500)), "--methods", "posterior", "--json")
    )

    assert (job["progress"]["total"], job["exact"]) == (22, False)
    assert job["config"]["sampler"]["likelihood"] == "reasoned"  # A flag leaves the rest of its section.
    assert evaluation["options"]["samples"] == 10


def test_answers_go_to_a_spreadsheet(run, write, service, tmp_path):
    job, sheet = service.run(world.job()), tmp_path / "answers.csv"
    inputs = write([{"input": "=q1"}, {"input": "q2"}])
    with pytest.raises(NotFound):
        run("predict", "misspelt", inputs, "--output", sheet)
    printed = json.loads(run("predict", job.id, inputs, "--output", sheet, "--json"))
    rows = list(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["input"] for row in rows] == ["'=q1", "q2"]
    assert [float(row["confidence"]) for row in rows] == [each["confidence"] for each in printed]


def test_a_name_that_moves_does_not_split_a_file(run, write, service, monkeypatch):
    first, second = (service.run(world.job() | {"name": "moving", "promote": use}) for use in (True, False))
    monkeypatch.setattr(predict, "ROWS_AT_ONCE", 1)
    monkeypatch.setattr(output, "print_prediction", lambda *_, **__: service.client.promote(second))

    run("predict", "moving", write(world.rows(3)))

    assert [service.client.live(job).predictions for job in (first, second)] == [3, 0]
