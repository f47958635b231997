"""Refits: which rows teach and which certify, what is not paid for twice, and who gets the name."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from sqlalchemy import update

from tests.released.test_promises import restore
from tests.support import helpdesk, world
from tests.support.helpdesk import PROMPT, Helpdesk, job, team_of, tickets
from tests.support.service import scripted_service
from textual_bayes.errors import Conflict, InvalidInput, ModelRefused, NotFound
from textual_bayes.jobs.fit.plan import PROBE_ROWS
from textual_bayes.jobs.refit.submit import draft_refit
from textual_bayes.models.chat import Completion
from textual_bayes.models.faults import ModelGone, with_remedy
from textual_bayes.schemas.jobs import RefitRequest
from textual_bayes.storage.tables import predictions

SMALL = {"demonstrations": 0, "voting": {"samples": 1}}
SAMPLED = job(70, **SMALL)
OWN = job(40, prompt=PROMPT, constraints=None, **SMALL)
"""With the user's prompt as the only candidate, a fit is much quicker."""
BOUNDED = OWN | {"examples": tickets(60), "calibration": {"max_error": 0.3}}


DESKS = {}
"""The helpdesk under each name. Any other model has been retired."""


@dataclass
class Line:
    name: str
    can_hedge = False

    async def send(self, request):
        if self.name not in DESKS:
            raise ModelGone(with_remedy("the provider has no such model", self.name), 404)
        if request.messages[-1].content == "Are you there?":
            return Completion("Yes.", True, model="desk-1")
        return DESKS[self.name].respond(request)


@pytest.fixture
def desks(service, monkeypatch):
    monkeypatch.setattr(service.backend.models, "hosted", lambda model, urgent: Line(model.name))
    DESKS["openai/desk"] = Helpdesk(skill=0.85)
    yield DESKS
    DESKS.clear()


def start(service, desks, body):
    live = service.run_once(body)
    desks["openai/desk"].requests.clear()
    return live


def refit(service, parent, examples=(), **fields):
    done = service.client.wait(service.client.refit(parent, examples, **fields))
    assert done.status == "succeeded", done.error
    return done


def roles(service, done):
    return {
        (each.row, each.question.input): each.role for each in service.backend.storage.jobs.examples(done.id)
    }


def new_roles(service, parent, done):
    old = roles(service, parent)
    return Counter(role for row, role in roles(service, done).items() if row not in old)


def correct(service, done, rows):
    """Asks the job some rows, and reports the label of each."""
    predictions = service.client.predict_batch(done, [row["input"] for row in rows], seed=0)
    for prediction, row in zip(predictions, rows, strict=True):
        service.client.feedback(prediction.id, row["target"])


def test_corrections_teach_and_the_better_job_takes_the_name(service, desks):
    """The model knows nothing, and the first rows' words say nothing. Those of later tickets do."""
    desks["openai/desk"].skill = 0.34
    live = service.run(OWN)
    correct(service, live, tickets(30, 500, telling=True))

    done = refit(service, live, tickets(40, 700, telling=True), feedback=True)

    unseen = tickets(10, 1000, telling=True)
    answers = service.client.predict_batch("desk", [row["input"] for row in unseen])
    assert sum(each.answer == row["target"] for each, row in zip(answers, unseen, strict=True)) == 10
    assert (done.parent, done.refit.teaching_rows, done.refit.comparison.verdict) == (live.id, 70, "better")
    assert service.client.job("desk").id == done.id
    assert f"better than {live.id}" in done.refit.summary
    assert "It takes about as many calls." in done.refit.summary
    assert any("may certify a later bound" in each for each in done.estimate.warnings)
    # The 30 corrections were picked by somebody, so only the other rows are compared.
    assert done.refit.comparison.rows == 40 + 40


def test_rows_keep_their_roles_and_only_an_audit_certifies(service, desks):
    live = start(service, desks, BOUNDED)
    certifying = [text for (_, text), role in roles(service, live).items() if role == "certify"]
    list(service.client.predict_batch(live, [row["input"] for row in tickets(15, 500)]))
    audit = service.client.audit(live, 10)
    for each in audit:
        service.client.feedback(each.id, team_of(int(each.input.split()[1])))
    correct(service, live, [*tickets(12, 700), {"input": certifying[0], "target": "fraud"}])

    done = refit(service, live, feedback=True)

    now, old = roles(service, done), roles(service, live)
    assert old.items() <= now.items()
    added = {text for (row, text), role in now.items() if role == "certify" and (row, text) not in old}
    assert added == {each.input for each in audit}
    assert new_roles(service, live, done) == {"certify": 10, "fit": 12}
    assert (done.calibration.rows, done.calibration.bound) == (40, live.calibration.bound)
    assert any("left out 1 corrections" in each for each in done.warnings)
    labels = [
        {each.row: each.targets for each in service.backend.storage.jobs.examples(one.id, "certify")}
        for one in (live, done)
    ]
    assert labels[0].items() <= labels[1].items()


def test_corrections_never_certify_a_later_bound(service, desks):
    live = start(service, desks, OWN)
    correct(service, live, corrections := tickets(20, 500))
    longer = service.client.wait(service.client.extend(refit(service, live, feedback=True), 1))

    run = service.client.wait(service.client.recalibrate(longer, max_error=0.3))

    certify = service.backend.storage.calibrations.examples(run.id, "certify")
    assert len(certify) >= 20
    assert {each.question.input for each in certify}.isdisjoint(row["input"] for row in corrections)


def test_after_an_alarm_the_old_rows_no_longer_certify(service, desks):
    live, client = start(service, desks, BOUNDED), service.client
    desks["openai/desk"].skill = 0.2
    correct(service, live, tickets(15, 500))
    client.audit(live, 1)
    with pytest.raises(InvalidInput, match=r"looks broken.*Review at least 5 more"):
        client.refit(live, feedback=True)
    correct(service, live, tickets(10, 515))
    client.audit(live, 1)

    done = refit(service, live, feedback=True)

    assert new_roles(service, live, done) == {"certify": 25}
    assert done.calibration.rows == 25
    assert done.calibration.curve != service.backend.storage.deciders.get(done.id).checked.curve
    assert f"The bound of {live.id} looks broken" in done.refit.summary


def test_picked_rows_do_not_certify_as_a_file_or_as_an_audit(service, desks):
    live, client = start(service, desks, BOUNDED), service.client
    picked = tickets(25, 500)

    def drafted(**fields):
        draft = draft_refit(live.id, RefitRequest(**fields), service.backend.storage, service.backend.models)
        return draft.refit.certifying_rows, len(draft.corrections), " ".join(draft.warnings)

    assert drafted(examples=picked)[:2] == (12, 0)
    assert drafted(examples=picked, teach_only=True)[:2] == (0, 25)
    correct(service, live, picked)
    assert drafted(examples=picked)[:2] == drafted(examples=picked, feedback=True)[:2] == (0, 25)

    client.audit(live, 1)
    assert drafted(feedback=True)[:2] == (12, 0)
    with service.backend.storage.database.writing() as connection:  # As if it was asked only hard rows.
        connection.execute(update(predictions).values(abstain=True))
    certifying, barred, warnings = drafted(feedback=True)
    assert (certifying, barred, "the audit only teaches" in warnings) == (0, 25, True)
    with pytest.raises(InvalidInput, match=r"are abstentions\. The audit is only as random"):
        client.recalibrate(live, feedback=True)


def test_nothing_that_is_stored_is_paid_for_again(service, desks):
    live, desk = start(service, desks, SAMPLED), desks["openai/desk"]
    estimate = service.client.estimate_refit(live, more := tickets(10, 500))

    done = refit(service, live, more)

    assert desk.requests == desk.answering
    before, after = (service.backend.storage.deciders.transcript(each.id) for each in (live, done))
    assert before.items() <= after.items()
    assert done.usage["answer"].calls == len(after) - len(before) + PROBE_ROWS < len(before) / 2
    assert done.refit.kept_replies == len(before)
    assert list(service.client.samples(done)) == list(service.client.samples(live))
    assert (done.diagnostics, done.exact) == (live.diagnostics, True)
    assert sum(each.calls for each in done.usage.values()) == len(desk.requests) <= estimate.calls
    assert estimate.calls < live.estimate.calls / 2
    service.client.delete(live)
    copy = service.client.import_posterior(service.client.export_posterior(done))
    assert service.client.predict(copy, more[0]["input"]).calibrated


def test_a_model_that_changed_behind_its_name_is_heard_again(service, desks, monkeypatch):
    live = start(service, desks, OWN)
    monkeypatch.setattr(
        helpdesk, "Completion", lambda *own, **named: Completion(*own, **named | {"model": "2"})
    )

    assert refit(service, live).refit.kept_replies == 0


def test_a_new_label_replaces_the_old_one_and_its_grades(service, desks):
    live = start(service, desks, OWN)
    row, text = next(place for place, role in roles(service, live).items() if role == "fit")
    wrong = next(team for team in helpdesk.TEAMS if team != team_of(int(text.split()[1])))

    done = refit(service, live, [{"input": text, "target": wrong}])

    storage = service.backend.storage
    replies = [each for (_, own), each in storage.deciders.transcript(done.id).items() if own == row]
    assert replies
    assert all(each.correct == (each.answer == wrong) for each in replies)
    assert (done.refit.relabelled_rows, roles(service, done)) == (1, roles(service, live))
    # The live job's answer to that row is graded by the new label too.
    before = {each.row: each for each in service.client.rows(live)}
    right = sum(each.answer == (wrong if each.row == row else each.target) for each in before.values())
    assert (done.refit.comparison.rows, done.refit.comparison.other.accuracy.value) == (40, right / 40)


def test_a_worse_model_leaves_the_name_unless_the_live_one_has_gone(service, desks):
    live = start(service, desks, SAMPLED)
    desks["openai/cheap"] = Helpdesk(skill=0.3)

    done = refit(service, live, models={"answer": "openai/cheap"})

    assert service.client.job("desk").id == live.id
    assert done.warnings[0].startswith("it was not promoted, because it did worse on the same rows")
    assert done.refit.comparison.accuracy_gain.high < 0
    assert done.config["models"] == live.config["models"] | {"answer": done.config["models"]["answer"]}
    assert (done.refit.kept_replies, done.exact) == (0, False)

    del desks["openai/desk"]
    done = refit(service, live, models={"answer": "openai/cheap"})
    assert (done.refit.comparison.verdict, service.client.job("desk").id) == ("worse", done.id)


@pytest.mark.parametrize("body", [SAMPLED, BOUNDED], ids=["sampled", "own"])
def test_a_retired_model_is_replaced_and_compared_by_its_stored_answers(service, desks, body):
    live = start(service, desks, body)
    desks.clear()
    desks["openai/next"] = Helpdesk(skill=0.6)  # Under the bound, it then abstains on everything.
    with pytest.raises(ModelRefused, match="textual-bayes refit ID --answer-model"):
        service.client.predict("desk", "Ticket 1")

    done = refit(service, live, tickets(6, 500), models={"answer": "openai/next"})

    assert service.client.predict("desk", "Ticket 1").job == done.id
    assert done.refit.comparison.rows >= 20
    assert done.refit.summary.endswith("no longer answers as it did: the provider has no such model.")


def test_a_new_critic_samples_again_and_the_live_jobs_calls_are_counted_apart(service, desks):
    live = start(service, desks, SAMPLED)
    desks["openai/writer"] = Helpdesk(writes=("Route it afresh.",))

    done = refit(service, live, tickets(10, 500), models={"prior": "openai/writer"})

    assert {prompt.partition(".")[0] for prompt in service.prompts(done)} == {"Route it afresh"}
    assert not done.refit.kept_samples
    assert done.refit.comparison.rows == list(roles(service, done).values()).count("fit")
    assert 10 <= done.usage["live:answer"].calls <= done.estimate.usage["live:answer"].calls


def test_a_fallback_is_added_kept_and_removed(service, desks):
    desks["openai/desk"].skill, desks["openai/strong"] = 0.55, Helpdesk(skill=1)
    live = service.run(BOUNDED)

    cascade = refit(service, live, models={"fallback": "openai/strong"})
    again, alone = refit(service, cascade), refit(service, cascade, models={"fallback": None})

    assert cascade.refit.comparison.verdict == "better"
    assert cascade.refit.comparison.own.coverage.value == pytest.approx(cascade.calibration.coverage)
    assert again.refit.kept_replies > alone.refit.kept_replies > 0
    assert "fallback" not in alone.config["models"]
    assert service.client.job("desk").id == again.id


def test_a_refit_is_compared_with_the_job_that_has_the_name(service, desks):
    desks["openai/best"] = Helpdesk(skill=1)
    desks["openai/desk"].skill = 0.5
    first = service.run(OWN)
    storage, models = service.backend.storage, service.backend.models
    early = draft_refit(first.id, RefitRequest(), storage, models)
    live = refit(service, first, models={"answer": "openai/best"})

    late = service.client.wait(storage.jobs.create(early))
    done = refit(service, first, tickets(5, 500))

    assert (done.refit.comparison.against, done.refit.is_held_back) == (live.id, True)
    assert late.refit.comparison.against == first.id
    assert late.warnings[0].startswith("it was not promoted, because it was not compared with the job")
    assert service.client.job("desk").id == live.id


def test_a_refit_that_runs_out_of_budget_resumes_to_the_same_job(service, desks):
    live, more = start(service, desks, BOUNDED), tickets(20, 500)
    stopped = service.client.wait(service.client.refit(live, more, budget={"max_calls": 1}, promote=False))
    assert stopped.status == "budget_exhausted"
    assert any("must be a random sample" in each for each in stopped.estimate.warnings)

    resumed = service.client.wait(service.client.resume(stopped, budget={}))

    whole = refit(service, live, more)
    assert (resumed.refit, resumed.calibration) == (whole.refit, whole.calibration)


def test_a_job_with_too_few_rows_learns_a_decider_once_it_has_enough(service, desks):
    live = service.run(job(12, **SMALL))

    few, many = (refit(service, live, tickets(count, 500), promote=False) for count in (5, 30))

    assert (few.config["decider"], new_roles(service, live, few)) == ("agreement", {"scored": 5})
    assert not few.refit.kept_samples
    assert few.refit.summary.startswith(f"It was not compared with {live.id}: that takes 20 rows")
    assert (many.config["decider"], many.calibration.calibrated) == ("learned", True)


def test_what_cannot_be_refitted_says_why(service, desks):
    live, client = start(service, desks, OWN), service.client
    imported = client.import_posterior(client.export_posterior(live))

    with pytest.raises(Conflict, match="imported without its labelled rows"):
        client.refit(imported, tickets(5))
    with pytest.raises(NotFound, match="takes an id, not a name"):
        client.refit("desk")
    with pytest.raises(InvalidInput, match=r"models\.answer"):
        client.refit(live, models={"answer": "nobody/model"})
    reply = service.http.post(f"/jobs/{live.id}/refit", json={"examples": [{"input": "a", "target": "b"}]})
    assert (reply.status_code, "examples[0].target" in reply.json()["detail"]) == (422, True)
    assert "no stored prediction" in " ".join(client.estimate_refit(live, feedback=True).warnings)
    assert client.refit(live, idempotency_key="once").id == client.refit(live, idempotency_key="once").id


def test_a_released_job_is_refitted(tmp_path):
    recorded = json.loads((Path(__file__).parents[1] / "released" / "database_0001.json").read_text())
    restore(url := f"sqlite:///{tmp_path / 'released.db'}", "0001", recorded["tables"])
    with scripted_service(tmp_path, database_url=url) as service:
        live = service.client.job("words")

        moved = refit(service, live, models={"answer": "openai/next"}, promote=False)
        taught = refit(service, live, world.rows(40, 500), promote=True)

        assert service.prompts(moved) == service.prompts(taught) == service.prompts(live)
        assert (moved.config["decider"], taught.config["decider"]) == (None, "learned")
        assert moved.refit.comparison.rows >= 20
        assert service.client.predict("words", "q0").job == taught.id
