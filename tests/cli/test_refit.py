"""The commands that refit a job, compare two jobs and fail a build."""

import json

import pytest

from tests.cli import inprocess
from tests.support.helpdesk import PROMPT, Helpdesk, job, tickets
from tests.support.service import scripted_service
from textual_bayes.errors import InvalidInput, ModelRefused, NotFound, TextualBayesError

UNSEEN = tickets(20, 1000, telling=True)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The model guesses, so a job is right only if its rows' words gave their labels away."""
    with scripted_service(tmp_path_factory.mktemp("home"), chat=Helpdesk(skill=0.34)) as service:
        service.run(job(40, prompt=PROMPT, constraints=None, demonstrations=0, voting={"samples": 1}))
        yield service


def test_a_refit_is_shown_to_be_better_and_passes_the_build(run, write, service, monkeypatch):
    monkeypatch.setattr("textual_bayes.jobs.answering.MOST_UNITS", 2)
    old = service.client.job("desk")
    more = write(learned := tickets(30, 500, telling=True))
    assert json.loads(run("refit", "desk", more, "--estimate", "--json"))["calls"] > 0
    assert service.client.job("desk").id == old.id

    new = json.loads(run("refit", "desk", more, "--teach-only", "--json"))
    arguments = ["--against", old.id, "--min-accuracy", "0.9", "--json"]
    evaluation = json.loads(run("evaluate", "desk", write(UNSEEN + learned[:5]), *arguments))

    report, comparison = evaluation["report"], evaluation["report"]["comparison"]
    assert (evaluation["job"], new["parent"], list(report["methods"])) == (
        new["id"],
        old.id,
        ["served", "against"],
    )
    assert (comparison["against"], comparison["rows"], comparison["verdict"]) == (old.id, 20, "better")
    answers = service.client.predict_batch(old, [row["input"] for row in UNSEEN])
    right = sum(each.answer == row["target"] for each, row in zip(answers, UNSEEN, strict=True))
    assert comparison["summary"].endswith("This leaves out 5 rows that one of the jobs has learned from.")
    assert report["methods"]["served"]["rows"] == 25
    assert comparison["other"]["accuracy"]["value"] == right / 20
    assert sum(each["calls"] for each in evaluation["usage"].values()) <= evaluation["estimate"]["calls"]

    with pytest.raises(TextualBayesError, match=f"got {right} of 20 rows right"):
        run("evaluate", old.id, write(UNSEEN), "--methods", "fixed", "--min-accuracy", "0.9")


def test_the_least_accuracy_counts_every_row(run, write, service, monkeypatch):
    respond, rows = Helpdesk.respond, tickets(8)  # The job has learned from these.
    answers = service.client.predict_batch("desk", [row["input"] for row in rows[1:]])
    right = sum(each.answer == row["target"] for each, row in zip(answers, rows[1:], strict=True))

    def refuse_the_first(model, request):
        is_first = request.messages[-1].content == rows[0]["input"]
        return ModelRefused("it is filtered") if is_first else respond(model, request)

    monkeypatch.setattr(Helpdesk, "respond", refuse_the_first)
    arguments = "evaluate", "desk", write(rows), "--methods", "served", "--min-accuracy"

    run(*arguments, str(right / 8))
    with pytest.raises(TextualBayesError, match=f"got {right} of 8 rows right"):
        run(*arguments, str(right / 8 + 0.01))


def test_a_job_with_no_calibration_is_held_to_the_least_accuracy_beside_another(run, write, service):
    bare = service.run(job(2, name="bare", prompt=PROMPT, constraints=None, voting={"samples": 1}))
    assert not (bare.calibration and bare.calibration.curve)

    with pytest.raises(TextualBayesError, match="of 20 rows right"):
        run("evaluate", "bare", write(UNSEEN), "--against", "desk", "--min-accuracy", "0.9")


def test_a_comparison_that_cannot_be_made_is_refused(run, write, service):
    flags = "--min-accuracy", "90", "--url", service.url
    assert (
        "between 0 and 1" in inprocess.run("evaluate", "desk", write(UNSEEN), *flags, env={}, status=1).stderr
    )
    with pytest.raises(InvalidInput, match="has learned from every row"):
        service.client.evaluate("desk", tickets(5), against="desk")
    with pytest.raises(NotFound, match="no job has the id or name"):
        run("evaluate", "desk", write(UNSEEN), "--against", "none")
    with pytest.raises(InvalidInput, match="the field `against` must name"):
        service.client.evaluate("desk", UNSEEN, methods=["against"])
