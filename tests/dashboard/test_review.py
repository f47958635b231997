"""The review page and the page of a job's rows, in Chromium and by keyboard."""

import json

import pytest
from playwright.sync_api import expect

from tests.api.test_rows import FLIPPED, flipped_job
from tests.support import clerk, helpdesk, world
from tests.support.answerers import EasyAndHard, calibrated_job
from tests.support.browser import check_looks
from tests.support.clerk import Clerk
from tests.support.helpdesk import Helpdesk
from tests.support.service import scripted_service

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def feedback(service, job):
    return {each.input: each.target for each in service.client.predictions(job, feedback=True)}


def test_abstentions_and_the_audit_are_answered_by_keyboard(page, service):
    service.backend.models.scripted_chat = EasyAndHard()
    job = service.run(calibrated_job(rows=150, max_error=0.15))
    page.goto("/ui/jobs/words/review")
    expect(page.locator("main")).to_contain_text("Nothing is waiting")
    list(service.client.predict_batch(job, world.rows(40, 1000), seed=0))
    queue = [each.input for each in service.client.predictions(job, abstain=True)]
    asked, heading = page.locator("#input"), page.locator("section h2")

    page.reload()
    expect(asked).to_have_text(queue[0])
    expect(page.locator("main")).to_contain_text("The job's best guess was")
    check_looks(page, "review-abstention")
    press(page, "2")
    expect(page.get_by_role("status")).to_contain_text(f"Saved no for “{queue[0]}”")
    press(page, "Alt+ArrowUp")
    press(page, "1")
    assert feedback(service, job) == {queue[0]: "yes"}

    expect(asked).to_have_text(queue[1])
    press(page, "Alt+ArrowDown")
    expect(heading).to_contain_text("random audit")
    expect(page.locator("section")).to_contain_text("answer is hidden")
    audited = asked.inner_text()
    press(page, "Alt+ArrowDown")
    page.get_by_role("link", name="Audit", exact=True).click()
    expect(asked).to_have_text(audited)  # It can be put off, but not passed over.
    press(page, "1")
    check_looks(page, "review-audit")
    assert feedback(service, job) == {queue[0]: "yes", audited: "yes"}
    assert service.backend.storage.predictions.count_audited(job.id) >= 1


def test_one_of_many_choices_is_typed_in_part(page, service):
    teams = tuple(f"team {letter}{letter}" for letter in "abcdefghijk")
    service.backend.models.scripted_chat = Helpdesk(teams=teams)
    job = service.run(flipped_job(examples=helpdesk.tickets(33, teams=teams), choices=teams))
    service.client.predict(job, f"Ticket 1 {MARKUP}", context=MARKUP * 30)
    page.goto("/ui/jobs/desk/review")

    page.keyboard.type("team")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("'team' is not one of")
    check_looks(page, "review-typed")
    page.keyboard.type("KK")
    press(page, "Enter")

    assert feedback(service, job) == {f"Ticket 1 {MARKUP}": "team kk"}


def test_a_digit_on_a_scale_is_its_own_key(page, service):
    scale = tuple("0123")
    service.backend.models.scripted_chat = Helpdesk(teams=scale)
    job = service.run(flipped_job(examples=helpdesk.tickets(20, teams=scale), choices=scale))
    service.client.predict(job, "Ticket 1")
    page.goto("/ui/jobs/desk/review")

    press(page, "2")

    assert feedback(service, job) == {"Ticket 1": "2"}


def test_a_set_is_ticked_and_an_object_is_edited(page, service):
    def serve(chat, **fields):
        service.backend.models.scripted_chat = chat
        job = service.run(clerk.job(20, target=chat.truth, decider="agreement", **fields))
        service.client.predict(job, "Invoice 1004.")
        page.goto(f"/ui/jobs/{job.id}/review")
        return job

    job = serve(Clerk(truth=clerk.tags_of), schema=None, answer_type="set", choices=clerk.TAGS)
    check_looks(page, "review-set")
    for key in "1232":
        page.keyboard.press(key)
    press(page, "Enter")
    assert feedback(service, job) == {"Invoice 1004.": [clerk.TAGS[0], clerk.TAGS[2]]}

    job, record = serve(Clerk()), clerk.record_of(1004)
    field = page.get_by_label("The right answer")
    assert json.loads(field.input_value()) == record
    field.fill('{"total": ')
    press(page, "Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(field).to_have_value('{"total":')
    field.fill(json.dumps(record | {"total": 7}, indent=2))
    check_looks(page, "review-object")
    press(page, "Control+Enter")
    assert feedback(service, job) == {"Invoice 1004.": record | {"total": 7}}
    page.goto(f"/ui/jobs/{job.id}/rows?show=all")
    check_looks(page, "rows-objects")


def test_the_labels_that_look_wrong_come_first(page, service):
    service.backend.models.scripted_chat = Helpdesk(skill=0.85)
    body = flipped_job()
    body["examples"][4]["input"] += MARKUP
    service.run(body)

    page.goto("/ui/jobs/desk/rows")

    expect(page.locator(".lead")).to_have_text("12 of the 120 labels that were checked look wrong.")
    assert set(map(int, page.locator("tbody th").all_inner_texts()[:12])) == FLIPPED
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    check_looks(page, "rows")
    page.get_by_role("link", name="In order").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody th").first).to_have_text("51")


def test_a_key_that_only_asks_reads_no_stored_input(tmp_path):
    paths = ["/jobs/x/predictions", "/jobs/x/rows", "/ui/jobs/x/review", "/ui/jobs/x/rows"]
    with scripted_service(tmp_path, worker=False, api_keys="full", predict_keys="asker") as service:
        for key, status in (("asker", 403), ("full", 404)):
            headers = {"Authorization": f"Bearer {key}"}
            assert {service.http.get(path, headers=headers).status_code for path in paths} == {status}
            assert service.http.post("/jobs/x/audit", headers=headers).status_code == status
