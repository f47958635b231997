"""A job's page: its verdict, its figures against the API's, and whether its advice can be followed."""

import ast
import html
import json
import re
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from tests.api.conftest import PRICES
from tests.support import helpdesk, world
from tests.support.answerers import EasyAndHard, calibrated_job
from tests.support.pages import as_csv, fields_of, post, text_of
from tests.support.service import scripted_service
from textual_bayes.api.dashboard.mistakes import Mistakes
from textual_bayes.api.dashboard.review import _keys
from textual_bayes.api.dashboard.snippets import snippets
from textual_bayes.api.dashboard.status import spend
from textual_bayes.calibration.decider import Bound, Performance
from textual_bayes.cli.output import print_job
from textual_bayes.common.text import percent
from textual_bayes.display.formatting import dollars, gains
from textual_bayes.display.verdict import Streak, verdict
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.review import LabelledRow


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with scripted_service(
        tmp_path_factory.mktemp("home"), prices=PRICES, chat=helpdesk.Helpdesk()
    ) as service:
        yield service


@pytest.fixture
def service(desk, job):
    """The same service. A test may swap its model, and the jobs that it adds are deleted."""
    chat, desk.backend.models.scripted_chat = desk.backend.models.scripted_chat, world.WorldChat()
    yield desk
    desk.backend.models.scripted_chat = chat
    for each in desk.client.jobs():
        if each.id != job.id:
            desk.client.delete(each.id)


@pytest.fixture(scope="module")
def job(desk):
    models = {"answer": "openai/answerer"}
    return desk.run(helpdesk.job(70, models=models, calibration={"max_error": 0.3}, voting={"samples": 2}))


@pytest.fixture(scope="module")
def page(desk, job):
    return desk.http.get(f"/ui/jobs/{job.id}")


def test_it_opens_with_a_verdict_and_ends_with_the_sampler(job, page):
    shown = text_of(page)
    assert re.search(r"Ready\. It answers .+, and at most 30% of those answers are wrong\.", shown)
    parts = [
        "Ready.",
        "What the labels gained",
        "A thousand answers",
        "How to call it",
        "Errors against the share answered",
        "Which labels it confuses",
        "Rows that it gets wrong",
        "Worst R-hat",
    ]
    assert sorted(parts, key=shown.index) == parts
    assert str(verdict(job)) in html.unescape(job._repr_html_())


def test_its_mistakes_are_those_of_its_rows(desk, job, page):
    rows = [row for row in desk.client.rows(job.id) if row.abstain is not None]
    counts = Counter((row.target, None if row.abstain else row.answer) for row in rows)
    columns = [*helpdesk.TEAMS, *([None] if any(row.abstain for row in rows) else [])]
    matrix = " ".join(
        " ".join([team, *(str(counts[team, each]) for each in columns)]) for team in helpdesk.TEAMS
    )
    assert matrix in text_of(page)
    wrong = [row for row in rows if not row.correct]
    surest = max(wrong, key=lambda row: (not row.abstain, row.confidence))
    assert f"gets wrong {len(wrong)} of {len(rows)}" in text_of(page)
    assert f"Confidence {surest.row} {surest.input} {surest.target}" in text_of(page)


def test_the_cost_of_a_thousand_answers_is_what_they_cost(desk, page):
    paid = [
        desk.client.predict("desk", row["input"]).usage["answer"].usd for row in helpdesk.tickets(20, 500)
    ]
    stated = float(re.search(r"A thousand answers \$([\d.]+)", text_of(page))[1])
    assert stated == pytest.approx(1000 * sum(paid) / len(paid), rel=0.25)


def body_sent_by(command):
    """Runs the command in a shell whose `curl` only prints its last argument."""
    script = f'curl() {{ for each; do :; done; printf %s "$each"; }}\n{command}'
    return json.loads(subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout)


def test_the_request_to_copy_works(desk, job, page):
    command, program = map(
        html.unescape, re.findall(r'<pre id="\w+" dir="ltr"[^>]*>(.*?)</pre>', page.text, re.S)
    )
    assert command.startswith(f"curl {desk.url}/predict")
    assert desk.http.post("/predict", json=body_sent_by(command)).json()["job"] == job.id
    exec(program, names := {})
    names["client"].close()
    assert names["reply"].job == job.id


@pytest.mark.parametrize(
    "text", ["it's \"$(echo no)\" `echo no` $HOME !! \\' \\\\", "a\nb\x1b[2J\u202e\x9b 北京 \U000e0001"]
)
def test_users_text_stays_text_in_the_request(text):
    row = LabelledRow(row=1, input=text, context=text, target="a", role="fit")
    command, program = snippets("http://localhost", text, [row], is_long=False, has_keys=True).values()
    assert body_sent_by(command) == {"job": text, "input": text, "context": text}
    assert [node.value for node in ast.walk(ast.parse(program)) if isinstance(node, ast.Constant)].count(
        text
    ) == 3
    assert (command + program).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("changes", "opening"),
    [
        (
            {"coverage": 0.93, "bound": Bound(0.1, 0.05)},
            "Ready. It answers about 93 of 100 inputs, and at most 10% of",
        ),
        ({"coverage": 0.998}, "Ready. It answers about 99 of 100"),
        ({"coverage": 0.2}, "Ready, with limits. It answers about 20 of 100"),
        ({"coverage": 0.0, "threshold": None}, "Not ready. It abstains on every input"),
        ({"bound": None, "accuracy": 0.88}, "Ready. It answers every input, and about 88 of 100"),
        ({"bound": None, "accuracy": 0.45}, "Not ready. It is wrong more often than it is right"),
        ({"bound": None, "rows_needed": 999}, "Not ready. It has too few labelled rows for the bound"),
        ({"warnings": ("never predicted: 'fraud'",)}, "Ready, with limits."),
        ({"calibrated": False}, "Not ready. It answers, but too few"),
    ],
)
def test_verdicts(job, changes, opening):
    changed = job.model_copy(update={"calibration": replace(job.calibration, **changes)})
    assert str(verdict(changed)).startswith(opening)


def test_a_job_that_always_gives_the_commonest_label_is_not_ready(job):
    served = Performance(0.9, {"billing": 1.0, "shipping": 0.0, "fraud": 0.0})
    calibration = replace(job.calibration, gains=replace(job.calibration.gains, served=served))
    assert "no better than guessing" in str(verdict(job.model_copy(update={"calibration": calibration})))
    assert verdict(job, alarm="the bound looks broken").grade == "not_ready"


@pytest.mark.parametrize(
    ("streak", "coverage", "said"),
    [
        (Streak(20, "no_context"), 0.1, "Not ready.* because they had no context"),
        (Streak(20, "calls_failed"), 0.9, "Not ready.* because calls to its model failed"),
        (Streak(20, "unsure"), 0.9, "Not ready.* because it was not sure"),
        (Streak(20, None), 0.9, "Not ready.* last 20 predictions. No reason"),
        (Streak(20, "unsure"), 0.1, "Ready, with limits"),
        (Streak(99, "unsure"), 0.1, "Not ready"),
        (Streak(99, "unsure"), 0.0, "Not ready. It abstains on every input"),
    ],
)
def test_a_streak_of_abstentions_counts_unless_it_is_chance(job, streak, coverage, said):
    changed = job.model_copy(update={"calibration": replace(job.calibration, coverage=coverage)})
    assert re.match(said, str(verdict(changed, streak=streak)))


def test_a_job_whose_model_has_changed_is_not_ready_until_it_is_refitted(service):
    class Changed(helpdesk.Helpdesk):
        def respond(self, request):
            return replace(super().respond(request), model="desk-2")

    service.backend.models.scripted_chat, client = helpdesk.Helpdesk(skill=0.97), service.client
    own = {"prompt": helpdesk.PROMPT, "constraints": None, "demonstrations": 0, "voting": {"samples": 1}}
    job = service.run(helpdesk.job(60, name="moved", calibration={"max_error": 0.3}, **own))
    here, rows = f"/ui/jobs/{job.id}", helpdesk.tickets(3, 500)
    assert not client.predict(job, rows[0]["input"]).abstain
    service.backend.models.scripted_chat = Changed(skill=0.97)
    list(client.predict_batch(job, rows))

    said = "has abstained on all of its last 3 predictions, because a model has changed"
    assert f"Not ready. It {said}" in text_of(service.http.get(here))
    assert f'id="remedy-refit" class="button" href="{here}/refit"' in service.http.get(here).text
    assert f"not ready It {said}" in text_of(service.http.get("/"))
    assert f"The job moved {said}" in text_of(service.http.get("/ui/operations"))

    client.wait(post(service, f"{here}/refit", start="1").url.path.rpartition("/")[2])
    assert not client.predict("moved", rows[0]["input"]).abstain
    client.wait(client.recalibrate(job))
    assert "Ready. It answers" in text_of(service.http.get(here))


def test_spending_counts_the_other_jobs_models(job):
    usage = {"answer": Usage(5), "live:answer": Usage(2, usd=0.3), "fallback": Usage(1)}
    estimate = job.estimate.model_copy(update={"usage": {"fallback": Usage(1)}})
    run = job.model_copy(update={"usage": usage, "estimate": estimate, "budget": {"max_usd": 0.6}})
    assert spend(run) == (f"{dollars(0.3)} of {dollars(0.6)}", 0.5)
    local = {"config": job.config | {"models": {"answer": "local"}}, "budget": {"max_calls": 10}}
    assert spend(run.model_copy(update=local)).text == "3 of 10 calls"
    assert spend(run.model_copy(update=local), charged=Usage(2)).text == "2 of 10 calls"


def test_its_gains_say_which_rows_they_are_of(job, page):
    assert "rows that it learned from" in text_of(page)
    assert "The calibration above was measured on other rows" in text_of(page)
    same = replace(job.calibration.gains, plain=job.calibration.gains.served, margin=0)
    assert "that is no gain. These rows" in " ".join(gains(same))


@pytest.mark.parametrize(
    ("choices", "keys"),
    [("0,1,unsure", "0,1,2"), ("none,2,1,10", "3,2,1,4"), ("a,b,c,d,e,f,g,h,i,1", "2,3,4,5,6,7,8,9,,1")],
)
def test_a_digit_is_its_own_key(choices, keys):
    assert _keys(choices.split(",")) == keys.split(",")


def test_leaving_feedback_out_survives_a_preview(desk, job):
    [row] = helpdesk.tickets(1, 900)
    desk.client.feedback(desk.client.predict(job, row["input"]).id, row["target"])
    assert '<option value="" selected>leave it out' in post(desk, f"/ui/jobs/{job.id}/refit").text


def test_many_labels_give_the_commonest_mistakes():
    labels, common = (
        [f"label {number}" for number in range(30)],
        {"input": "x", "context": None, "role": "fit"},
    )
    pairs = [(each, each) for each in labels] + [("label 3", "label 4")] * 2 + [("label 1", "label 0")]
    rows = [
        LabelledRow(row=1, target=label, answer=answer, abstain=False, correct=label == answer, **common)
        for label, answer in pairs
    ]
    mistakes = Mistakes(rows, labels)
    assert not mistakes.has_matrix
    assert mistakes.commonest == [("label 3", "label 4", 2), ("label 1", "label 0", 1)]


def test_a_useless_job_says_so_and_its_advice_can_be_followed(service):
    service.backend.models.scripted_chat = EasyAndHard(wrong=True)
    body = calibrated_job(rows=60, max_error=0.1) | {"voting": {"samples": 3}}
    job = service.run(body)
    here = f"/ui/jobs/{job.id}"
    assert "not ready It abstains on every input" in text_of(service.http.get("/"))
    assert "The live job words abstains on everything" in text_of(service.http.get("/ui/operations"))
    assert f'href="{here}/recalibrate"' in service.http.get(here).text

    service.backend.models.scripted_chat = EasyAndHard()
    assert "hosted calls" in text_of(post(service, f"{here}/recalibrate", max_error="40"))
    assert len(list(service.client.calibrations(job.id))) == 1
    post(service, f"{here}/recalibrate", max_error="40", start="1")
    service.client.wait(next(service.client.calibrations(job.id)))
    assert "at most 40% of those answers are wrong" in text_of(service.http.get(here))
    assert "nothing new was started" in text_of(
        post(service, f"{here}/recalibrate", max_error="40", start="1")
    )
    assert "abstains on everything" not in text_of(service.http.get("/ui/operations"))

    again = fields_of(service.http.get("/ui/new", params={"like": job.id, "beta": "0.25"}))
    assert again.items() >= {"name": "words", "beta": "0.25", "max_error": "40%", "choices": "yes,no"}.items()


def test_a_cascade_shows_each_models_share_and_cost(service, capsys):
    class Probed(EasyAndHard):
        def _answer(self, request):
            return super()._answer(request) if re.search(r"q\d", request.messages[1].content) else "yes"

    service.backend.models.scripted_chat = Probed()
    body = calibrated_job(rows=50, max_error=0.3) | {"voting": {"samples": 3}}
    job = service.run(body | {"models": body["models"] | {"fallback": "openai/critic"}})
    first, second = job.calibration.cascade.tiers
    total = dollars(first.thousand_predictions.usd + second.thousand_predictions.usd)

    print_job(job, [])
    page = text_of(service.http.get(f"/ui/jobs/{job.id}"))
    for shown in (page, capsys.readouterr().out, re.sub("<[^>]*>", " ", job._repr_html_())):
        shown = " ".join(shown.split())
        assert f"A thousand answers cost about {total}" in shown
        assert f"openai/critic, the fallback {percent(second.asked)} {percent(second.answered)}" in shown
    assert "your limit" in service.http.get(f"/ui/jobs/{job.id}/calibration/risk.svg").text


def test_pages_say_who_holds_a_name(service):
    old, new = (service.run(world.job() | {"name": "words"}) for _ in "ab")
    assert re.search(
        f"words live {new.id} .* words {old.id} Another job holds this name", text_of(service.http.get("/"))
    )
    assert "Requests for words come to this job" in text_of(service.http.get(f"/ui/jobs/{new.id}"))
    assert f'go to <a href="/ui/jobs/{new.id}">' in service.http.get(f"/ui/jobs/{old.id}").text
    preview = post(service, "/ui/new", as_csv(world.rows(4)), name="words", constraints="c")
    assert "The name words is in use by a live job" in text_of(preview)

    assert "The new job takes the name words" in text_of(service.http.get(f"/ui/jobs/{new.id}/extend"))
    offer = text_of(service.http.get(f"/ui/jobs/{old.id}/extend"))
    assert re.search(r"Estimate Up to [\d,]+ hosted calls.*will not take the name words", offer)
    for _ in "ab":
        post(service, f"/ui/jobs/{old.id}/extend", steps="1", start="1")
    [extension, *others] = service.client.jobs()
    service.client.wait(extension)
    assert [each.name for each in others].count("words") == 2
    assert service.client.job("words").id == new.id


def test_comparisons_have_a_verdict_and_a_cost_and_are_kept(service):
    service.backend.models.scripted_chat = EasyAndHard()
    job = service.run(calibrated_job(rows=30) | {"voting": {"samples": 2}})
    form, three = f"/ui/jobs/{job.id}/evaluate", as_csv(world.rows(3, 1000))
    assert "3 rows are too few" in text_of(post(service, form, three))

    started = post(service, form, three, start="1")
    first = service.client.wait(service.client.evaluation(started.url.path.rpartition("/")[2]))
    assert "nothing new was started or paid for" in text_of(post(service, form, three, start="1"))
    shown = text_of(service.http.get(started.url.path))
    served = first.report.methods["served"]
    assert f"On 3 rows, this job is right {served.accuracy.value:.0%} of the time, against" in shown
    assert f"for ${1000 * served.cost.usd.value:.4f} a thousand rows against $" in shown
    assert "3 rows are too few" in shown
    assert "An optimised prompt textgrad The last of a chain of rewrites" in shown
    spent = float(re.search(r"This comparison has spent \$([\d.]+)", shown)[1])
    assert spent == pytest.approx(sum(each.usd for each in first.usage.values()), abs=1e-4)

    second = post(service, form, as_csv(world.rows(2, 2000)), start="1")
    service.client.wait(service.client.evaluation(second.url.path.rpartition("/")[2]))
    assert re.findall(r"On (\d) rows, this job", text_of(service.http.get(f"/ui/jobs/{job.id}"))) == [
        "2",
        "3",
    ]
