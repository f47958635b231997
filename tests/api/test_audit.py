"""Listing stored predictions, and the audit, which no reviewer's choices can pick."""

from random import Random

import pytest
from sqlalchemy import bindparam, update

from tests.support import world
from tests.support.answerers import EasyAndHard, calibrated_job
from textual_bayes.errors import InvalidInput, NotFound
from textual_bayes.storage.tables import predictions

ROWS = world.rows(80, 1000)
TRUTH = {row["input"]: row["target"] for row in ROWS}


@pytest.fixture
def job(service):
    service.backend.models.scripted_chat = EasyAndHard()
    return service.run_once(calibrated_job(rows=150, max_error=0.15))


def serve(service, rows=ROWS):
    served = list(service.client.predict_batch("words", rows, seed=0))
    with service.backend.storage.database.writing() as connection:  # So that every run draws the same audit.
        lots = [{"asked": row["input"], "lot": Random(row["input"]).random()} for row in rows]
        connection.execute(update(predictions).where(predictions.c.input == bindparam("asked")), lots)
    return served


def review(service, listed):
    return [service.client.feedback(each.id, TRUTH[each.input]) for each in list(listed)]


def ids(listed):
    return [each.id for each in listed]


def test_predictions_are_listed_newest_first_and_filtered(service, job):
    client, served = service.client, sorted(serve(service, ROWS[:20]), key=lambda each: each.id, reverse=True)
    abstained, answered = ([each for each in served if each.abstain == kind] for kind in (True, False))
    client.feedback(abstained[0].id, abstained[0].answer.upper())
    client.feedback(answered[0].id, {"yes": "no", "no": "yes"}[answered[0].answer])

    assert ids(client.predictions("words")) == ids(served)
    assert ids(client.predictions(job, abstain=True, feedback=False)) == ids(abstained[1:])
    assert ids(client.predictions(job, abstain=False)) == ids(answered)
    assert ids(client.predictions(job, correct=False)) == ids(answered[:1])
    [corrected] = client.predictions(job, abstain=True, feedback=True)
    assert corrected.input in TRUTH
    assert corrected.model_dump(include={"target", "correct", "abstain_reason", "audit", "confidence"}) == {
        "target": abstained[0].answer,
        "correct": True,
        "abstain_reason": "unsure",
        "audit": False,
        "confidence": abstained[0].confidence,
    }


def test_pages_lose_and_repeat_nothing_while_predictions_arrive(service, job):
    served, seen, query = serve(service, ROWS[:10]), [], {"limit": 3}

    while query.get("cursor", True):
        page = service.http.get("/jobs/words/predictions", params=query).json()
        seen += [each["id"] for each in page["items"]]
        query["cursor"] = page["next"]
        serve(service, ROWS[:1])

    assert seen == sorted(ids(served), reverse=True)


def test_bad_requests_say_what_is_wrong(service, job):
    with pytest.raises(NotFound, match="nobody"):
        list(service.client.predictions("nobody"))
    with pytest.raises(InvalidInput, match="size"):
        service.client.audit(job, 0)
    for path in ("predictions?cursor=3", "predictions?abstain=perhaps", "rows?cursor=-1"):
        assert service.http.get(f"/jobs/words/{path}").status_code == 422


def test_an_audit_is_drawn_once_and_counts_up_to_the_first_that_was_skipped(service, job):
    serve(service, ROWS[:30])
    drawn = service.client.audit(job, 10)
    assert ids(service.client.audit(job, 10)) == ids(drawn)
    assert set(ids(service.client.predictions(job, audit=True))) == set(ids(drawn))

    def audited():
        reported = service.backend.storage.predictions.with_targets(job.id, 100)
        return [each.question.input for each in reported if each.audited]

    review(service, drawn[:3] + drawn[4:])
    assert audited() == [each.input for each in drawn[:3]]
    assert ids(service.client.audit(job, 2))[0] == drawn[3].id
    review(service, drawn[3:4])
    assert audited()[:10] == [each.input for each in drawn]


def test_live_figures_come_from_the_audit_and_not_from_the_hardest_inputs(service, job):
    serve(service)
    hardest = review(service, service.client.predictions(job, abstain=True))
    assert service.client.live(job).labelled == len(hardest)

    review(service, service.client.audit(job, 20))

    audited = [each for each in service.backend.storage.predictions.with_targets(job.id, 100) if each.audited]
    live = service.client.live(job)
    assert live.audited
    assert 20 <= live.labelled == len(audited) < len(hardest) + 20
    assert live.accuracy.value == sum(each.correct for each in audited) / len(audited)


def test_a_large_enough_audit_calibrates_alone_where_reviewed_abstentions_cannot(service, job):
    client = service.client
    serve(service)
    review(service, client.predictions(job, abstain=True))
    review(service, client.audit(job, 3))
    with pytest.raises(InvalidInput, match=r"not a random sample.*audit"):
        client.recalibrate(job, feedback=True)

    review(service, client.audit(job, 25))
    run = client.wait(client.recalibrate(job, feedback=True, promote=False))

    assert run.calibration.rows == service.http.post("/jobs/words/audit").json()["audited"]
    assert run.calibration.rows < len(list(client.predictions(job, feedback=True)))
    assert "only the audit" in run.warnings[0]


def test_thanks_cannot_hide_what_the_audit_shows(service, job):
    client = service.client
    serve(service)
    answered = [each for each in client.audit(job, 30) if not each.abstain]
    wrong = set(ids(answered[:8]))
    drawn = client.audit(job, 30)
    drawn = drawn[: ids(drawn).index(answered[8].id)]

    for each in client.predictions(job):
        if each.id in ids(drawn) or not each.audit:
            other = {"yes": "no", "no": "yes"}[each.answer]
            client.feedback(each.id, other if each.id in wrong else each.answer)

    assert "8 of 8 checked answers were wrong" in client.predict(job, "q1").warnings[0]
    assert "8 of 8" in client.live(job).warnings[0]
