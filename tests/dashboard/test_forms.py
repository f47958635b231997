"""The forms that start and resume a job, over plain HTTP."""

import io
import re

import pandas
import pytest

from tests.support import world
from tests.support.answerers import Wordy
from tests.support.pages import as_csv, fields_of, post, text_of
from tests.support.service import scripted_service
from textual_bayes.api.dashboard.forms import rate, rates_by_label
from textual_bayes.api.dashboard.labels import in_form_words
from textual_bayes.errors import InvalidInput

ONE_ROW = b"input,target\nq1,yes\n"
SHEET = pandas.DataFrame({"Id": [1, 2], "Ticket <b>": ["q1", "q2"], "Team, by hand": ["yes", "no"]})


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("home"), worker=False) as service:
        yield service


def options_of(reply, name):
    [options] = re.findall(rf'<select name="{name}".*?</select>', reply.text, re.S)
    return re.findall(r'<option value="([^"]*)"', options)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_files_columns_are_offered_as_lists(idle, suffix):
    data = io.BytesIO()
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
    getattr(SHEET, {"xlsx": "to_excel", "jsonl": "to_json"}.get(suffix, f"to_{suffix}"))(data, **options)
    file = f"rows.{suffix}", data.getvalue()

    unchosen = post(idle, "/ui/new", file, columns="1")
    assert "choose the “Input column” and “Target column” from among 'Id'" in text_of(unchosen, 422)
    assert options_of(unchosen, "target_column") == ["", "Id", "Ticket &lt;b&gt;", "Team, by hand"]
    chosen = {"input_column": "Ticket <b>", "target_column": "Team, by hand"}
    assert "2 of 2 examples input target q1 yes" in text_of(
        post(idle, "/ui/new", file, columns="1", **chosen)
    )
    both = post(idle, "/ui/new", file, columns="1", input_column="Id", target_column="Id")
    assert "'Id' cannot be both the input and the target" in text_of(both, 422)


def test_a_file_without_a_header_offers_positions(idle):
    reply = post(idle, "/ui/new", ("rows.tsv", b"q1\tyes\nq2\tno\nq3\tyes\n"), columns="1")
    assert options_of(reply, "input_column") == ["", "1", "2"]
    assert "column 2 (found)" in text_of(reply)


def test_every_fault_is_named_at_once_in_the_forms_words(idle):
    fields = {"answer": "nobody/model", "max_error": "ten", "chains": "many", "max_usd": "-1"}
    shown = text_of(post(idle, "/ui/new", ("rows.csv", b"a,b,c\n1,2,3\n"), start="1", **fields), 422)
    for fault in (
        "choose the “Input column” and “Target column”",
        "give your own prompt",
        "“Answering model”: ",
        "“Largest error rate” must be",
        "“Chains” should be a valid integer",
        "“Most dollars” should be greater",
    ):
        assert fault in shown
    assert not re.search(r"models\.|sampler\.|budget\.|calibration\.", shown)


@pytest.mark.parametrize(
    ("fields", "content", "message"),
    [
        ({"prompt": "p", "max_miss": "yes"}, ONE_ROW, "must look like fraud=5%"),
        ({"prompt": "p", "name": "a/b"}, ONE_ROW, "“Name”: must be printable"),
        ({"prompt": "p", "schema": "{"}, ONE_ROW, "“JSON Schema”: is not valid JSON"),
        ({"prompt": "p", "fallback": "local"}, ONE_ROW, "“Fallback model”"),
        ({"constraints": "c"}, b"input,target\nq\x001,yes\n", "which is not text"),
        ({"constraints": "c"}, b"input,target\n" + b"q1,yes\n" * 20_001, "more than the limit of 20,000"),
        ({"constraints": "c"}, b"[" * 100, "not valid JSON"),
    ],
    ids=range(7),
)
def test_a_bad_upload_starts_nothing(idle, fields, content, message):
    before = len(list(idle.client.jobs()))
    assert message in text_of(post(idle, "/ui/new", ("rows.txt", content), start="1", **fields), 422)
    assert len(list(idle.client.jobs())) == before


def test_rates_as_people_type_them():
    assert {rate(text, "") for text in ("10", "10%", " 10 %", "0.1", ".1", "0,1", "10.0")} == {0.1}
    assert rate("0.5%", "") == 0.005
    assert rates_by_label("fraud=5%, a, b = 0.1; spam=2,5%", "") == {
        "fraud": 0.05,
        "a, b": 0.1,
        "spam": 0.025,
    }
    for text in ("0", "100", "-5", "nan", "1e999", "ten"):
        with pytest.raises(InvalidInput, match="such as 10%"):
            rate(text, "")


def test_only_fields_are_reworded():
    assert in_form_words("name: too long; sampler.steps: x") == "“Name”: too long; “Kept steps”: x"
    for message in ("the prompt: is long", "no column 'max_error'", "openai refused max_tokens"):
        assert in_form_words(message) == message


def test_the_form_takes_a_fallback_and_starts_a_job_once(idle):
    fields = {
        "prompt": "p",
        "answer": "openai/small",
        "fallback": "openai/large",
        "max_error": "10",
        "start": "1",
    }
    first, again = (post(idle, "/ui/new", as_csv(world.rows(200)), **fields) for _ in "ab")
    assert first.url.path == again.url.path
    assert "nothing new was started" in text_of(again)
    config = next(idle.client.jobs()).config
    assert config["models"]["fallback"]["name"] == "openai/large"
    assert config["calibration"]["max_error"] == 0.1
    assert post(idle, "/ui/new", as_csv(world.rows(200)), name="other", **fields).url.path != first.url.path


def test_a_raised_cap_loses_its_warning_and_a_stale_form_cannot_lower_it(idle):
    job = idle.client.fit(**world.job(moves={"guided": 1}), budget={"max_calls": 5})
    here = f"/ui/jobs/{job.id}"
    assert "“Most hosted calls” is 5, but the job may need" in text_of(idle.http.get(here))
    stale = fields_of(post(idle, f"{here}/cancel"))

    assert "“Most hosted calls” is 6, but" in text_of(
        post(idle, f"{here}/resume", **stale | {"max_calls": "6"})
    )
    fresh = fields_of(post(idle, f"{here}/cancel"))
    assert post(idle, f"{here}/resume", **stale).status_code == 409
    assert "would stop early" not in text_of(post(idle, f"{here}/resume", **fresh | {"max_calls": "9000"}))
    assert "its caps were left as they are" in text_of(post(idle, f"{here}/resume", **fresh), 409)
    assert idle.client.job(job.id).budget["max_calls"] == 9000


@pytest.mark.parametrize("budget", [{"max_calls": 20}, {"max_usd": 0.02}, {"max_tokens": 6000}])
def test_a_stopped_job_says_what_it_needs_and_that_is_enough(service, budget):
    service.backend.models.scripted_chat = Wordy()
    job = service.run(world.job(moves={"guided": 1}) | {"budget": budget})
    assert job.status == "budget_exhausted"
    page = service.http.get(f"/ui/jobs/{job.id}")
    assert re.search(r"Stopped\..*To finish, it may need up to \$?[\d,.]+", text_of(page))
    post(service, f"/ui/jobs/{job.id}/resume", **fields_of(page))
    assert service.client.wait(job.id).status == "succeeded"


def test_a_job_like_another_keeps_the_settings_that_have_no_field(idle):
    body = world.job(likelihood="graded", seed=7, moves={"regrow": 1}) | {"voting": {"samples": 3}}
    models = {"answer": {"name": "openai/answerer", "temperature": 0.3}}
    old = idle.client.fit(**body | {"models": models, "calibration": {"delta": 0.2}})
    form = fields_of(idle.http.get("/ui/new", params={"like": old.id, "beta": "0.25"}))
    form |= {"constraints": body["constraints"], "answers": "choice", "decider": old.config["decider"]}

    def started(**changes):
        reply = post(idle, "/ui/new", as_csv(body["examples"]), start="1", **form | changes)
        return idle.client.job(reply.url.path.rpartition("/")[2]).config

    assert started() == old.config | {"sampler": old.config["sampler"] | {"beta": 0.25}}
    other = started(answer="openai/other")
    assert (other["models"]["answer"]["temperature"], other["voting"]["samples"]) == (None, 3)
    assert other["sampler"]["moves"] != {"regrow": 1}
    for each in idle.client.jobs():
        idle.client.delete(idle.client.cancel(each.id).id)
    assert "has been deleted" in text_of(post(idle, "/ui/new", as_csv(body["examples"]), **form), 422)
