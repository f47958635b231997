"""Labelling a file from the dashboard."""

import csv
import io

import pytest
from playwright.sync_api import expect

from tests.support import hosted, world
from tests.support.browser import check_looks, chromium, visiting

MARKUP = "<script>alert(1)</script>"
KEYS = {"api_keys": ["full-key"], "predict_keys": ["predict-key"]}


@pytest.fixture(scope="module")
def stand(tmp_path_factory):
    with hosted.hosted_service(tmp_path_factory.mktemp("home"), **KEYS) as (service, _):
        yield service, service.run(hosted.job(voting={"samples": 1}))


@pytest.mark.slow
def test_a_file_is_previewed_labelled_resumed_and_downloaded(stand, tmp_path):
    service, job = stand
    rows = "".join(f"{n},q{n} {MARKUP}\n" for n in range(200, 229))
    (path := tmp_path / "tickets.csv").write_text(f"Id,Message\n199,\n{rows}")
    headers = {"Authorization": "Bearer full-key"}
    with chromium() as browser, visiting(browser, service.url, extra_http_headers=headers) as page:
        page.goto(f"/ui/jobs/{job.id}/label")
        page.get_by_label("File to label").set_input_files(path)
        page.get_by_label("Input column").select_option("Message")
        expect(page.locator("#result")).to_contain_text("8 of 30 rows")
        page.get_by_label("Most hosted calls").fill("12")
        page.get_by_role("button", name="Preview rows and cost").click()
        expect(page.locator("#result")).to_contain_text("30 hosted calls")
        expect(page.locator("#result")).to_contain_text(MARKUP)
        check_looks(page, "label")

        page.get_by_role("button", name="Start labelling").click()
        expect(page.locator("#labelling")).to_contain_text("budget exhausted")
        check_looks(page, "labelling-stopped")
        page.get_by_text("Resume").click()
        page.get_by_role("button", name="Go on").click()
        expect(page.locator("#labelling")).to_contain_text("Answered 29 of 30 rows")
        expect(page.locator("#first-rows")).to_contain_text(MARKUP)
        check_looks(page, "labelling")
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        saved = list(csv.DictReader(io.StringIO(download.value.path().read_text(encoding="utf-8-sig"))))
        assert download.value.suggested_filename == "tickets-labelled.csv"

    assert [row["Id"] for row in saved] == [str(n) for n in range(199, 229)]
    assert "is empty" in saved[0]["error"]
    assert all(row["answer"] == world.right_answer(row["Message"]) for row in saved[1:])


def test_only_a_full_key_reads_the_rows_that_a_program_sent(stand):
    service, job = stand
    run = service.client.wait(service.client.label(job, ["q2", "=q3"]))
    here = f"/ui/labellings/{run.id}"

    def get(path, key):
        return service.http.get(path, headers={"Authorization": f"Bearer {key}"})

    rows = list(csv.reader(io.StringIO(get(f"{here}/labelled.csv", "full-key").text)))
    assert [row[:4] for row in rows[1:]] == [
        ["1", "q2", "", world.right_answer("q2")],
        ["2", "'=q3", "", world.right_answer("q3")],
    ]
    assert run.id in get(f"/ui/jobs/{job.id}/label", "full-key").text
    assert "Answered 2 of 2 rows" in get(here, "full-key").text
    for path in (here, f"{here}/labelled.csv", f"/labellings/{run.id}/rows"):
        assert get(path, "predict-key").status_code == 403
