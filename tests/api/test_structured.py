"""Objects, sets and scales through the whole service."""

import datetime
import json
import re

import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

from tests.support import clerk, world
from tests.support.clerk import SCHEMA, Clerk, invoices, record_of, tags_of
from tests.support.core import Spy
from textual_bayes.api.dashboard.pages import TOKEN_COOKIE
from textual_bayes.cli import app
from textual_bayes.errors import InvalidInput

PLAIN_VOTE = {"decider": "agreement", "voting": {"samples": 5}}


def fit(service, chat, **fields):
    service.backend.models.scripted_chat = chat
    body = clerk.job(target=chat.truth, **fields)
    response = service.http.post("/jobs", json=body)
    assert response.is_success, response.text
    job = service.client.wait(response.json()["id"])
    assert job.status == "succeeded", job.error
    return job


def doubtful_totals(record, number, draw):
    """Every third total is a guess."""
    return record | {"total": draw.randrange(1000)} if number % 3 == 0 else record


@pytest.mark.parametrize("settings", [PLAIN_VOTE, {"voting": {"samples": 3}}], ids=["vote", "learned"])
def test_a_doubtful_field_abstains_by_itself(service, settings):
    job = fit(service, Clerk(spoil=doubtful_totals), calibration={"max_error": 0.2}, **settings)

    sure, unsure = (service.client.predict(job, f"Invoice {number}.") for number in (1004, 1005))

    assert sure.value == json.loads(sure.answer) == record_of(1004)
    assert not sure.abstain
    assert sure.confidence > 0.8
    assert sure.fields["order"].value is None
    assert not any(field.abstain for field in sure.fields.values())
    assert unsure.abstain
    assert [name for name, field in unsure.fields.items() if field.abstain] == ["total"]
    assert unsure.confidence <= unsure.fields["total"].confidence < 0.5 < unsure.fields["vendor"].confidence


@pytest.mark.parametrize("settings", [PLAIN_VOTE, {"voting": {"samples": 3}}], ids=["vote", "learned"])
def test_a_set_has_a_confidence_for_each_label(service, settings):
    job = fit(service, Clerk(tags_of), calibration={"max_error": 0.2}, **settings)

    both, empty = (service.client.predict(job, f"Invoice {number}.") for number in (1003, 1000))

    assert job.calibration.accuracy == 1
    assert (both.value, empty.value, empty.answer) == (["urgent", "foreign"], [], "[]")
    assert {name: field.value for name, field in both.fields.items()} == {
        "urgent": True,
        "foreign": True,
        "disputed": False,
    }
    assert all(field.confidence > 0.9 and not field.abstain for field in both.fields.values())
    assert not empty.abstain
    assert service.client.feedback(both.id, {"foreign", "urgent"}).correct


def test_each_field_is_voted_on_by_itself(service):
    def one_slip(record, number, draw):
        return record | draw.choice(
            [{"vendor": str(draw.random())}, {"total": -draw.random()}, {"date": "soon"}]
        )

    job = fit(service, Clerk(spoil=one_slip), rows=4)

    prediction = service.client.predict(job, "Invoice 7.", samples=30, seed=1)

    assert prediction.value == record_of(7)
    assert prediction.agreement == prediction.samples.unreadable == 0
    assert prediction.fields["order"].confidence == 1
    assert 0.4 < prediction.fields["date"].confidence < 0.9
    assert all(json.loads(other.answer)["date"] != "soon" for other in prediction.alternatives)


def test_a_required_field_that_no_reply_gives_leaves_no_value_but_the_other_fields(service):
    job = fit(service, Clerk(spoil=lambda record, *_: record | {"total": "a lot"}), rows=4)

    prediction = service.client.predict(job, "Invoice 7.")

    assert (prediction.value, prediction.abstain_reason) == (None, "unreadable")
    assert [name for name, field in prediction.fields.items() if field.abstain] == ["total"]
    assert prediction.fields["vendor"].value == "Shop 7"
    noted = service.client.feedback(prediction.id, record_of(7))
    assert (noted.correct, noted.fields) == (False, None)


def test_an_answer_to_score_that_does_not_fit_is_refused_by_its_field(service):
    job = fit(service, Clerk(), rows=4)

    with pytest.raises(InvalidInput, match="answer: the field 'total'"):
        service.client.score(job, "Invoice 7.", record_of(7) | {"total": "a lot"})


class Invoice(BaseModel):
    vendor: str
    date: datetime.date
    total: float
    order: str | None = None


def test_a_pydantic_job_is_scored_corrected_evaluated_and_exported(service):
    client, chat = service.client, Clerk(spoil=doubtful_totals)
    body = clerk.job(60, schema=Invoice, calibration={"max_error": 0.3}, voting={"samples": 2})
    service.backend.models.scripted_chat = chat
    job = client.wait(client.fit(**body | {"examples": [], "objective": "prior"}))
    assert Invoice.model_validate(client.predict(job, "Invoice 2.").value) == Invoice(**record_of(2))
    job = fit(service, chat, **body | {"schema": Invoice.model_json_schema(), "demonstrations": 1})

    prediction = client.predict(job, "Invoice 1005.", seed=3)
    noted = client.feedback(prediction.id, Invoice(**record_of(1005)))
    scored = client.score(job, "Invoice 1004.", record_of(1004) | {"vendor": "Nobody"})
    started = service.http.post(
        "/evaluations", json={"job": job.id, "examples": invoices(24, 300), "methods": ["served", "fixed"]}
    )
    report = client.wait(client.evaluation(started.json()["id"])).report.methods
    imported = client.import_posterior(client.export_posterior(job))

    assert (noted.correct, noted.fields) == (
        False,
        {"vendor": True, "date": True, "total": False, "order": True},
    )
    assert scored.abstain
    assert (scored.fields["vendor"].confidence, scored.fields["vendor"].abstain) == (0, True)
    total, order = report["served"].fields["total"], report["fixed"].fields["order"]
    assert total.accuracy.value == pytest.approx(2 / 3)
    assert order.recall.low == pytest.approx(0.025 ** (1 / 12))  # The exact interval.
    assert total.auc.value > 0.95
    assert (order.precision.value, order.recall.value, order.coverage) == (1, 1, None)
    assert report["served"].fields["vendor"].coverage.value > 0.9
    assert client.predict(imported, "Invoice 1005.", seed=3).fields == prediction.fields
    assert json.loads(chat.requests[-1].schema)["required"] == [*SCHEMA["properties"]]
    assert "Nobody" in scored._repr_html_()
    evaluation = next(client.evaluations(job))
    assert "By field: served" in service.http.get(f"/ui/evaluations/{evaluation.id}").text
    assert "Rows that it gets wrong" in service.http.get(f"/ui/jobs/{job.id}").text


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("calibration", {"fields": {}}, "`fields` must be those of the answer"),
        ("config", {"schema": {"$ref": "other.json"}}, "nothing is fetched"),
    ],
)
def test_a_damaged_export_is_refused(service, place, value, message):
    job = fit(service, Clerk(), rows=24, decider="agreement", voting={"samples": 1})
    document = service.client.export_posterior(job)

    with pytest.raises(InvalidInput, match=message):
        service.client.import_posterior(document | {place: document[place] | value})


def test_the_critic_is_told_which_fields_were_wrong(service):
    chat = Clerk(spoil=doubtful_totals)
    sampler = {"chains": 1, "warmup": 0, "steps": 1, "likelihood": "graded", "beta": 1}

    fit(service, chat, rows=60, constraints="Be brief.", sampler=sampler, voting={"samples": 1})

    to_critic = [each.messages[0].content for each in chat.requests if each.messages[0].role == "user"]
    assert any("Wrong fields: total" in text for text in to_critic)
    assert any("under this schema" in text for text in to_critic)


@pytest.mark.parametrize("settings", [PLAIN_VOTE, {"voting": {"samples": 2}}], ids=["vote", "learned"])
def test_a_scale_has_a_mean_and_can_allow_one_step(service, settings):
    def write(stars, draw):
        return f"Answer: {min(5, max(1, stars + draw.choice([-1, 0, 1])))}"

    chat = Clerk(lambda number: number % 5 + 1, write=write)
    scale = {"answer_type": "choice", "choices": [1, 2, 3, 4, 5], "ordered": True, "tolerance": 1}
    job = fit(service, chat, rows=70, **scale, **settings, calibration={"max_error": 0.2})

    prediction = service.client.predict(job, "Invoice 1002.", seed=0)

    assert job.calibration.accuracy > 0.9
    assert not prediction.abstain
    chances, answer = (
        {int(step): each for step, each in prediction.probabilities.items()},
        int(prediction.answer),
    )
    assert prediction.confidence == pytest.approx(sum(chances.get(answer + step, 0) for step in (-1, 0, 1)))
    assert prediction.expected_value == pytest.approx(sum(step * each for step, each in chances.items()))
    assert [service.client.feedback(prediction.id, str(each)).correct for each in range(1, 6)] == [
        abs(each - answer) <= 1 for each in range(1, 6)
    ]


def with_target(target):
    return {"examples": [*invoices(1), {"input": "Invoice 1.", "target": target}]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": SCHEMA | {"if": {}}}, "schema: the keyword 'if' at # is not supported"),
        (with_target(record_of(1) | {"total": "many"}), r"\(row 2\): the field 'total' does not fit"),
        (with_target(record_of(1) | {"date": "03/04/2024"}), r"\(row 2\): the field 'date' does not fit"),
        (with_target({"vendor": "A", "total": 1}), r"\(row 2\): the field 'date' is required"),
        (with_target(record_of(1) | {"ordre": "1"}), r"\(row 2\): the field 'ordre' is not in the schema"),
        (with_target(record_of(1) | {"vendor": "\0"}), r"\(row 2\).*not text"),
        (with_target("Shop 1"), r"\(row 2\): must be one JSON object"),
        ({"schema": None}, r"\(row 1\): is an object, so the job needs a schema"),
        ({"choices": ["a", "b"]}, "schema: it makes the answer an object"),
        ({"schema": None, "answer_type": "object"}, "'object' needs a schema"),
        ({"schema": None, "answer_type": "set"}, "goes with choices"),
        ({"ordered": True}, "ordered: it is for choices"),
        ({"tolerance": 1}, "tolerance: it needs ordered choices"),
        (
            clerk.job(2, tags_of) | {"schema": None, "choices": ["a", "b"]},
            r"\(row 2\): 'urgent' is not one of",
        ),
        (
            clerk.job(2, tags_of) | {"schema": None, "answer_type": "choice"},
            r"\(row 1\): needs at least 1 item",
        ),
    ],
)
def test_what_cannot_be_served_is_a_422_that_says_where(service, change, message):
    response = service.http.post("/jobs", json=clerk.job(2) | change)

    assert response.status_code == 422
    assert re.search(message, response.json()["detail"])


def test_the_commands_and_the_playground_show_each_field_as_text(service, tmp_path):
    def run(*arguments):
        return (
            CliRunner()
            .invoke(app, [*map(str, arguments), "--url", service.url], catch_exceptions=False)
            .stdout
        )

    service.backend.models.scripted_chat = Clerk(spoil=lambda record, *_: record | {"vendor": "<b>[red]A"})
    (schema := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (settings := tmp_path / "job.json").write_text(json.dumps(clerk.job(0, schema=None, objective="prior")))
    run("fit", "--job-file", settings, "--schema", schema)
    service.http.get("/ui/playground")

    printed = run("predict", "clerk", "Invoice 1.")
    noted = run("feedback", service.client.predict("clerk", "Invoice 1.").id, json.dumps(record_of(1)))
    form = {"token": service.http.cookies[TOKEN_COOKIE], "job": "clerk", "input": "Invoice 1."}
    page = service.http.post("/ui/playground", data=form).text

    assert re.search(r'vendor +"<b>\[red\]A" +>99%', printed)
    assert "Wrong: vendor." in noted
    assert 'aria-label="Fields"' in page
    assert "&lt;b&gt;[red]A" in page
    assert "<b>[red]" not in page


@pytest.mark.parametrize(
    ("settings", "is_sent"),
    [
        ({}, True),
        ({"structured_output": False}, False),
        ({"models": {"answer": {"name": "openai/answerer", "max_output_tokens": 8}}}, False),
    ],
)
def test_choices_get_structured_output_unless_the_job_was_fitted_without(service, settings, is_sent):
    service.backend.models.scripted_chat = chat = Spy(world.WorldChat())
    job = service.run(world.job(warmup=0, steps=1, moves={"regrow": 1}) | settings)
    document = service.client.export_posterior(job)
    del document["config"]["structured_output"]

    service.client.predict(job, "q1")
    now = chat.requests[-1]
    service.client.predict(service.client.import_posterior(document), "q1")

    assert bool(now.schema) == is_sent
    assert chat.requests[-1].schema is None
