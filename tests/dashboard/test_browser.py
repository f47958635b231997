"""The dashboard in Chromium. `SCREENSHOTS=FOLDER pytest tests/dashboard` keeps a picture of every page."""

import csv
import json
import re
import threading

import pandas
import pytest
from anyio import sleep_forever, to_thread
from playwright.sync_api import expect

from tests.support import biographer, shopper, world
from tests.support.answerers import EasyAndHard, calibrated_job
from tests.support.browser import check_looks, tab_to, visiting
from tests.support.core import Says
from tests.support.service import scripted_service
from textual_bayes.errors import ModelRefused

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def test_with_nothing_to_show(page):
    pages = {
        "/": "No jobs yet",
        "/ui/new": "It spends nothing",
        "/ui/playground": "No job can answer yet",
        "/ui/operations": "Nothing is queued or running",
        "/ui/jobs/gone": "no job has the id or name 'gone'",
    }
    for path, words in pages.items():
        page.goto(path)
        expect(page.locator("main")).to_contain_text(words)
        check_looks(page, f"empty{path.replace('/', '-')}")


def test_the_api_reference_needs_no_other_host(page):
    page.goto("/docs")
    expect(page.get_by_text("/v1/chat/completions")).to_be_visible()


def test_from_a_spreadsheet_to_an_answer_by_keyboard(page, service, tmp_path):
    service.backend.models.scripted_chat = EasyAndHard()
    rows = pandas.DataFrame(world.rows(200)).set_axis(["Review", "Label"], axis=1)
    rows.loc[0, "Label"] = " YES"
    rows.to_excel(tmp_path / "reviews.xlsx", index=False, startrow=2)

    def press(role, name):
        tab_to(page, page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    def type_in(label, text):
        tab_to(page, page.get_by_label(label))
        page.keyboard.type(text)

    page.goto("/")
    press("link", "New job")
    page.get_by_label("File of examples").set_input_files(tmp_path / "reviews.xlsx")
    expect(page.get_by_role("alert")).to_contain_text(
        "choose the “Input column” from among 'Review', 'Label'"
    )
    type_in("Input column", "R")
    expect(page.locator("#result")).to_contain_text("8 of 200 examples")
    type_in("What a good prompt says", "Alternate a and b.")
    for label, text in {
        "Name": "reviews",
        "Answering model": "openai/answerer",
        "Largest error": "20",
    }.items():
        type_in(re.compile(rf"^\s*{label}"), text)
    tab_to(page, page.locator("summary", has_text="More options"))
    page.keyboard.press("Enter")
    type_in("Decider", "a")  # A plain vote.
    type_in("Prior model", "local")
    type_in("Warm-up steps", "0")
    type_in("Kept steps", "3")
    page.keyboard.press("Enter")
    result = page.locator("#result")
    expect(result).to_contain_text(
        re.compile(r"read 'YES' as 'yes'.*Up to [\d,]+ hosted calls.*\$", re.DOTALL)
    )
    expect(result).to_contain_text("The choices are no, yes")
    expect(result.get_by_role("row").nth(1)).to_have_text("q100 yes", use_inner_text=True)
    assert list(service.client.jobs()) == []
    check_looks(page, "preview")
    type_in(re.compile(r"^\s*Chains"), "4")
    expect(result).to_contain_text("The form has changed")
    expect(result).not_to_contain_text("hosted calls")

    press("button", "Start the job")
    expect(page.locator("#verdict")).to_contain_text("Calibrated on 150 rows")  # Without a reload.
    press("button", "Copy the request for curl")
    expect(page.locator("[data-copy=curl]")).to_have_text(re.compile("Copied|Selected"))
    press("link", "Ask it")
    type_in("Question", "q1000")
    press("button", "Ask")
    expect(result.get_by_role("heading", level=2)).to_have_text("yes answered")
    assert result.get_by_role("region", name="Votes").get_by_role("row").count() == 1 + 4
    check_looks(page, "playground")
    assert service.client.live("reviews").predictions == 0

    page.goto("/ui/new")
    expect(page.get_by_label("A live job has this name")).to_be_hidden()
    type_in(re.compile(r"^\s*Name"), "reviews")
    expect(page.get_by_label("A live job has this name")).to_be_visible()


def test_from_ones_own_prompt_to_a_committee(page, service, tmp_path):
    service.backend.models.scripted_chat = shopper.Chat()
    prompt = f"\n  Sort the reviews. </textarea>{MARKUP}\n"
    pandas.DataFrame(shopper.reviews(90)).to_csv(tmp_path / "reviews.csv")
    page.goto("/ui/new")
    page.get_by_label("File of examples").set_input_files(tmp_path / "reviews.csv")
    page.get_by_text("More options").click()
    typed = {
        "Your own prompt": prompt,
        "Answering model": "openai/answerer",
        "Largest error": "0.2",
        "Most misses": "negative=0.3",
        "Demonstrations": "2",
    }
    for label, text in typed.items():
        page.get_by_label(re.compile(rf"^\s*{label}")).fill(text)
    page.get_by_role("button", name="Preview").click()
    result = page.locator("#result")
    expect(result).to_contain_text(re.compile("A thousand predictions.*certify the bound: 45", re.DOTALL))
    check_looks(page, "own-preview")
    pandas.DataFrame(shopper.reviews(91)).to_csv(tmp_path / "more.csv")
    page.get_by_label("File of examples").set_input_files(tmp_path / "more.csv")
    expect(result).to_contain_text("8 of 91 examples")
    expect(result).not_to_contain_text("A thousand predictions")

    page.get_by_role("button", name="Start the job").click()
    expect(page.locator("#gains")).to_contain_text("Against your prompt alone")  # Without a reload.
    expect(page.locator("#verdict")).to_contain_text("at most 30% of the inputs that are truly 'negative'")
    expect(page.get_by_role("region", name="Committee")).to_contain_text("Your own prompt, as it is")
    expect(page.locator("#recall")).to_contain_text("positive")
    expect(page.locator("#own-prompt")).to_contain_text(MARKUP)
    assert page.locator("img[src=x], #traces, #prompts, #steps, #extend").count() == 0
    assert next(service.client.jobs()).config["prompt"] == prompt
    check_looks(page, "own-job")

    page.get_by_role("link", name="Ask it").click()
    page.get_by_label("Question").fill("Great buy.")
    page.get_by_role("button", name="Ask").click()
    expect(result.get_by_role("region", name="Probabilities").get_by_role("row")).to_have_count(1 + 2)
    expect(result.get_by_role("region", name="Votes")).to_contain_text("Your own prompt, as it is")
    check_looks(page, "own-playground")


def test_a_finished_job(page, service, tmp_path):
    service.backend.models.scripted_chat = EasyAndHard()
    body = calibrated_job(max_error=0.1) | {"sampler": world.job(chains=3, warmup=5, steps=25)["sampler"]}
    job = service.run(body | {"budget": {"max_usd": 0.5}})
    page.goto(f"/ui/jobs/{job.id}")
    expect(page.locator("#traces")).to_contain_text(job.diagnostics.summary)

    page.get_by_role("link", name="New comparison").click()
    pandas.DataFrame(world.rows(40, 1000)).to_csv(tmp_path / "test.csv")
    page.get_by_label("File of examples").set_input_files(tmp_path / "test.csv")
    page.get_by_text("More options").click()
    page.get_by_label("Answers to each row").fill("2")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#result")).to_contain_text(re.compile("Estimate.*8 of 40 examples", re.DOTALL))
    check_looks(page, "evaluate")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("region", name="Methods")).to_contain_text("textgrad")
    check_looks(page, "comparison")
    comparison = page.url
    page.go_back()
    page.get_by_label("File of examples").set_input_files(tmp_path / "test.csv")
    page.get_by_label("Answers to each row").evaluate("field => field.value = 2")
    page.get_by_role("button", name="Start").click()
    page.wait_for_url(f"{comparison}?again=1")
    page.get_by_role("link", name="Overview").click()
    check_looks(page, "job")

    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert json.loads(download.value.path().read_text()) == service.client.export_posterior(job.id)

    page.get_by_label("Outcome").select_option("rejected")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url(re.compile("outcome=rejected"))
    assert set(page.locator(".step .state").all_inner_texts()) == {"rejected"}

    page.get_by_role("link", name="Run more steps").click()
    check_looks(page, "extend")
    page.get_by_label("More steps").fill("2")
    page.get_by_role("button", name="Start").evaluate("x => { x.click(); setTimeout(() => x.click(), 5) }")
    expect(page.get_by_role("link", name=job.id)).to_be_visible()
    assert len(list(service.client.jobs())) == 2
    assert service.client.wait(next(service.client.jobs())).config["sampler"]["steps"] == 27

    for row in range(30):
        prediction = service.client.predict("words", f"q{row}")
        service.client.feedback(prediction.id, world.right_answer(f"q{row}"))
    page.goto("/ui/operations")
    expect(page.get_by_role("region", name="Predictions by job").get_by_role("cell").first).to_have_text("30")
    check_looks(page, "operations")


def test_cancelling_and_resuming(page, service):
    go_on = threading.Event()

    class Held(world.WorldChat):
        async def complete(self, requests):
            await to_thread.run_sync(go_on.wait)
            return await super().complete(requests)

    service.backend.models.scripted_chat = Held()
    try:
        job = service.client.fit(**world.job(moves={"guided": 1}), budget={"max_calls": 20})
        page.goto(f"/ui/jobs/{job.id}")
        check_looks(page, "running")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("h1 .state")).to_have_text("cancelled")
    finally:
        go_on.set()
    for calls, state in (("20", "budget exhausted"), ("", "not ready")):
        page.get_by_text("Resume", exact=True).click()
        page.get_by_label("Most hosted calls").fill(calls)
        page.get_by_role("button", name="Go on").click()
        expect(page.locator("h1 .state")).to_have_text(state)


def test_the_playground_can_be_cancelled_and_drops_another_jobs_answer(page, service):
    first, second = (service.run(world.job(steps=1, moves={"regrow": 1})) for _ in "ab")
    page.goto(f"/ui/playground?job={first.id}")
    page.get_by_label("Question").fill("q1")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator("#result")).to_contain_text("Which prompt said what")
    page.get_by_label("Job").select_option(second.id)
    expect(page.locator("#result")).to_have_text("Ask again, to see what this job says.")

    began, ended = threading.Event(), threading.Event()

    class Hanging:
        async def complete(self, requests):
            began.set()
            try:
                await sleep_forever()
            finally:
                ended.set()

    service.backend.models.scripted_chat = Hanging()
    page.get_by_role("button", name="Ask").click()
    assert began.wait(30)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#result")).to_have_text("Cancelled.")
    assert ended.wait(30)


def test_a_failed_job_says_why(page, service):
    service.run(world.job(moves={"regrow": 1}) | {"name": "fine"})
    service.backend.models.scripted_chat = Says(ModelRefused("openai answered 401: bad key"))
    service.run(world.job(moves={"guided": 1}) | {"name": "refused"})
    page.goto("/")
    check_looks(page, "jobs")
    page.get_by_role("link", name="Stopped").click()
    expect(page.get_by_role("link", name="fine")).to_be_hidden()
    page.get_by_role("link", name="refused").click()
    expect(page.get_by_role("alert")).to_contain_text("openai answered 401: bad key")
    check_looks(page, "failed")


def test_a_stalled_job_stands_out(browser, tmp_path):
    with (
        scripted_service(tmp_path, worker=False, lease_seconds=0.1) as service,
        visiting(browser, service.url) as page,
    ):
        service.client.fit(**world.job(), name="forgotten", budget={"max_calls": 500})
        page.goto("/ui/operations")
        expect(page.locator("#problems")).to_contain_text("No worker is running")
        check_looks(page, "operations-failing")
        page.goto("/")
        expect(page.locator("tr.stalled")).to_contain_text(
            re.compile("forgotten.*No worker holds it", re.DOTALL)
        )
        check_looks(page, "stalled")
        page.context.set_offline(True)
        expect(page.locator("#refreshed")).to_contain_text("Not updated since")


def test_markup_stays_text(page, service):
    document = service.client.export_posterior(
        service.run(world.job(likelihood="graded") | {"choices": None}).id
    )
    document["config"]["name"] = MARKUP
    document["prompts"]["system"] = [f"={MARKUP}" for _ in document["prompts"]["system"]]
    imported = service.client.import_posterior(document)
    service.backend.models.scripted_chat = Says(f"</p>{MARKUP}\nAnswer: a {MARKUP}")
    criticised = service.run(world.job(moves={"guided": 1}, steps=1) | {"constraints": MARKUP})

    def shows_markup(part):
        expect(page.locator(part)).to_contain_text(MARKUP)
        assert page.locator("img[src=x]").count() == 0

    for path, part in (
        ("/", "#jobs"),
        (f"/ui/jobs/{imported.id}", "#request"),
        ("/ui/operations", "#traffic"),
        (f"/ui/jobs/{criticised.id}", "#steps"),
    ):
        page.goto(path)
        shows_markup(part)
    page.goto(f"/ui/jobs/{imported.id}")
    shows_markup("#prompts")
    check_looks(page, "imported")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    [header, first, *_] = csv.reader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert (header[-1], first[-1]) == ("system", f"'={MARKUP}")

    page.get_by_role("link", name="Ask it").click()
    page.get_by_label("Question").fill(f"q1 </textarea>{MARKUP}")
    page.get_by_role("button", name="Ask").click()
    shows_markup("#result h2")


def test_a_long_answer_shows_its_claims(page, service):
    service.backend.models.scripted_chat = biographer.Biographer()
    job = service.run(biographer.job(rows=40))
    page.goto(f"/ui/playground?job={job.id}")
    page.get_by_label("Question").fill("q7")
    page.get_by_role("button", name="Ask").click()
    expect(page.get_by_role("row").filter(has_text="myth").first).to_contain_text(re.compile("dropped|kept"))
    claims = page.get_by_role("region", name="Claims").get_by_role("row")
    assert page.locator(".state.kept, .state.dropped").count() == claims.count() - 1
    expect(page.locator("#result")).to_contain_text(re.compile(r"it runs from −(\d+) to \+\1"))
    expect(page.get_by_role("region", name="Prompts")).to_contain_text("wrote the answer")
    check_looks(page, "claims")


def test_logging_in_and_out(browser, tmp_path):
    with (
        scripted_service(tmp_path, worker=False, api_keys="admin", predict_keys="asker") as service,
        visiting(browser, service.url) as page,
    ):
        page.goto("/ui/operations")
        for key, refusal in (("wrong", "the key is wrong"), ("asker", "this key can only ask for answers")):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_text(refusal)
        check_looks(page, "login")
        page.get_by_label("API key").fill("admin")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Operations")
        assert page.evaluate("document.cookie") == ""
        page.get_by_role("button", name="Log out").click()
        page.wait_for_url("/ui/login")
        page.goto("/")
        expect(page.locator("h1")).to_have_text("Log in")
