"""A job's own rows: their answers from fits that did not see them, and the labels that look wrong."""

from statistics import fmean

import pytest

from tests.support import helpdesk
from tests.support.answerers import EasyAndHard, calibrated_job
from tests.support.helpdesk import TEAMS, Helpdesk

FLIPPED = set(range(5, 121, 10))


def flipped_job(rows=120, **fields):
    """Every tenth label is wrong, and the tickets' words give the right one away."""
    examples = helpdesk.tickets(rows, telling=True)
    for row in FLIPPED:
        examples[row - 1]["target"] = TEAMS[TEAMS.index(examples[row - 1]["target"]) - 1]
    body = {"prompt": helpdesk.PROMPT, "constraints": None, "sampler": {}, "demonstrations": 0}
    return helpdesk.job(examples=examples, **body) | fields


@pytest.fixture(autouse=True)
def _answerer(service):
    service.backend.models.scripted_chat = Helpdesk(skill=0.85)


def test_the_flipped_labels_are_suspect_and_the_right_ones_are_suggested(service, monkeypatch):
    monkeypatch.setattr("textual_bayes.jobs.roles.USUAL_ROWS", 80)
    job = service.run(flipped_job())

    rows = list(service.client.rows("desk"))

    assert [row.row for row in rows] == list(range(1, 121))
    suspects = [row for row in rows if row.suspect]
    assert {row.row for row in suspects} == FLIPPED
    assert all(row.suggestion == helpdesk.team_of(row.row - 1) != row.target for row in suspects)
    assert list(service.client.rows(job, suspect=True)) == suspects
    asked = [row for row in rows if row.abstain is not None]
    assert len(asked) == 80
    assert any(row.answer is None for row in suspects)  # The classifier alone has found these.
    assert fmean(row.correct for row in asked) == pytest.approx(job.calibration.gains.served.accuracy)
    assert list(service.client.rows(job, correct=False)) == [row for row in asked if row.answer != row.target]
    page = service.http.get("/jobs/desk/rows", params={"limit": 50, "cursor": "100"}).json()
    assert ([row["row"] for row in page["items"]], page["next"]) == (list(range(101, 121)), None)


def test_a_job_s_own_mistakes_do_not_make_clean_labels_suspect(service):
    job = service.run(flipped_job(examples=helpdesk.tickets(120)))

    rows = list(service.client.rows(job))

    assert sum(row.correct is False for row in rows) > 10
    assert not any(row.suspect for row in rows)


def test_a_certify_row_is_answered_as_it_is_served_and_is_never_suspect(service):
    client, job = service.client, service.run(flipped_job(calibration={"max_error": 0.3}))

    def check(calibration):
        rows = list(client.rows(job))
        certify = [row for row in rows if row.role == "certify"]
        assert all(row.suspicion is None and not row.suspect for row in certify)
        assert all(row.correct == (row.answer == row.target) for row in certify)
        assert fmean(row.correct for row in certify) == pytest.approx(calibration.accuracy)
        assert fmean(not row.abstain for row in certify) == pytest.approx(calibration.coverage)
        assert {row.row for row in rows if row.suspect} == FLIPPED - {row.row for row in certify} & {
            row.row for row in rows
        }
        return certify

    assert FLIPPED & {row.row for row in check(job.calibration)}
    later = client.wait(client.recalibrate(job, helpdesk.tickets(40, first=1000, telling=True), promote=True))
    assert len(check(later.calibration)) == 40


def test_a_plain_vote_has_answers_only_for_the_rows_that_calibrate_it(service):
    service.backend.models.scripted_chat = EasyAndHard()
    job = service.run(calibrated_job(rows=30))
    fresh = [{"input": f"q{row}", "target": ("yes", "no")[row % 2]} for row in range(1000, 1020)]
    service.client.wait(service.client.recalibrate(job, fresh))

    rows = list(service.client.rows(job))

    assert [row.input for row in rows if row.answer] == [each["input"] for each in fresh]
    assert all(row.correct == (row.answer == row.target) for row in rows if row.role == "certify")
    assert {row.suspicion for row in rows} == {None}
