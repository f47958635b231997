"""The page that refits a job, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import check_looks
from tests.support.helpdesk import Helpdesk, job, tickets

pytestmark = pytest.mark.slow


def test_feedback_and_a_file_become_a_new_job(service, page):
    service.backend.models.scripted_chat, client = Helpdesk(), service.client
    live = service.run(job(60, name="<b>desk", demonstrations=0, voting={"samples": 1}))
    for row in tickets(5, 500):
        client.feedback(client.predict(live, row["input"]).id, row["target"])
    imported = client.import_posterior(
        client.export_posterior(live) | {"config": live.config | {"name": None}}
    )
    more = "input,target\n" + "".join(f"{row['input']},{row['target']}\n" for row in tickets(7, 700))

    page.set_default_timeout(120_000)
    page.goto(f"/ui/jobs/{imported.id}/refit")
    expect(page.locator("main")).to_contain_text("imported without its labelled rows")

    page.goto(f"/ui/jobs/{live.id}/refit")
    expect(page.locator("#plan")).to_contain_text("Learn from 5 more rows")
    check_looks(page, "refit")
    page.get_by_label("Answering model").fill("nobody/model")
    page.get_by_role("button", name="Start the refit").click()
    expect(page.get_by_role("alert")).to_contain_text("“Answering model”", timeout=60_000)

    page.get_by_label("Answering model").fill("")
    with page.expect_response("**/refit"):
        page.set_input_files(
            "[name=file]", {"name": "a.csv", "mimeType": "text/csv", "buffer": more.encode()}
        )
    page.get_by_role("button", name="Preview the cost").click()
    expect(page.locator("#plan")).to_contain_text("Learn from 12 more rows", timeout=60_000)
    expect(page.locator("#result")).to_contain_text("must be a random sample")
    page.get_by_label("The file's rows are").select_option("yes")
    page.get_by_role("button", name="Preview the cost").click()
    expect(page.locator("#plan")).to_contain_text("Learn from 12 more rows")
    expect(page.locator("#result")).not_to_contain_text("must be a random sample")
    assert len(list(client.jobs())) == 2

    page.route("**/refit", lambda route: None, times=1)  # A preview that hangs must not swallow a start.
    with page.expect_request("**/refit"):
        page.get_by_role("button", name="Preview the cost").click()
    page.get_by_role("button", name="Start the refit").click()
    page.wait_for_url(lambda url: not url.endswith("/refit"))

    done = client.wait(page.url.rpartition("/")[2])
    page.reload()
    expect(page.locator("#refit-summary")).to_have_text(done.refit.summary)
    check_looks(page, "refitted")
    assert (done.parent, done.refit.teaching_rows) == (live.id, 12)
