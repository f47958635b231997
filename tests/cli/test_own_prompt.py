"""A job from the user's own prompt, as the terminal, a notebook and a predict-only key see it."""

import json
import re

import pandas
import pytest

from tests.cli.inprocess import run
from tests.support import shopper
from tests.support.processes import environment
from tests.support.service import scripted_service
from textual_bayes.calibration.decider import Gains, Performance
from textual_bayes.display import formatting
from textual_bayes.ensemble.voting import Group

PROMPT = "  Sort the reviews [/bold] <b>of our shop</b>.\n\nThe policy is secret.\n"
HOSTED = ["--answer-model", "openai/gpt-6-luna", "--choices", "positive,negative"]


class Recording(shopper.Chat):
    def __init__(self):
        self.chats = []

    async def complete(self, requests):
        self.chats += [each.messages for each in requests]
        return await super().complete(requests)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with scripted_service(home, chat=Recording(), api_keys="admin", predict_keys="asker") as service:
        yield service


@pytest.fixture(scope="module")
def command(service):
    return lambda *arguments: run(*arguments, "--url", service.url, env=environment(api_keys="admin"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The arguments that name a spreadsheet and a prompt file. One question has two labels."""
    folder, rows = tmp_path_factory.mktemp("user"), shopper.reviews(90)
    pandas.DataFrame([*rows, rows[0] | {"Label": "negative"}]).to_csv(folder / "reviews.csv")
    (folder / "prompt.txt").write_text(PROMPT)
    return [folder / "reviews.csv", "--prompt-file", folder / "prompt.txt"]


@pytest.fixture(scope="module")
def fitted(command, files):
    (job_file := files[0].with_name("job.json")).write_text('{"voting": {"samples": 2}}')
    flags = ["--name", "own", "--demonstrations", "2", "--max-miss", "negative=0.3", "--job-file", job_file]
    return command("fit", *files, *HOSTED, *flags)


def test_every_call_opens_with_the_whole_file(fitted, service):
    chats = service.backend.models.scripted_chat.chats
    assert len(chats) > 100
    assert all(chat[0].content.startswith(PROMPT) for chat in chats)


def test_the_terminal_and_a_notebook_say_what_was_learned(fitted, service):
    job = service.client.job("own")
    gains, committee = job.calibration.gains, job.calibration.committee
    sentences = [
        f"your own prompt, of {len(PROMPT)} characters. No text is sampled.",
        f"Its committee has {committee.members} member",
        f"An answer takes {committee.calls:g} answering call",
        "The job holds labelled rows as demonstrations, 2 to a prompt.",
        "With 95% confidence, at most 30% of the inputs that are truly",
        f"On the {gains.rows} rows that it learned from",
        f"it is right {gains.served.accuracy:.1%} of the time.",
        f"Against your prompt alone ({gains.plain.accuracy:.1%})",
        f"with no language model ({gains.embedding.accuracy:.1%})",
        "Recall by label",
    ]
    for shown in (" ".join(fitted.stdout.split()), job._repr_html_()):
        assert [each for each in sentences if each not in shown] == []
        assert not re.search("Sampled prompts|Diagnostics", shown)
    assert all("conflicting labels" in shown for shown in (fitted.stderr, job._repr_html_()))


def test_an_estimate_has_phases_a_time_and_the_price_of_serving(command, files, service):
    flags = ["--constraints", "Be brief.", "--prior-model", "openai/gpt-6-luna", "--estimate"]
    shown = command("fit", *files, *HOSTED, *flags).stdout

    assert re.search(r"Calls by phase: trying a few rows \d+; .*choosing the committee \d+", shown)
    assert re.search(r"The surrogate computes about [\d,]+ tokens.\nVery roughly, it takes \d+", shown)
    assert re.search(r"A thousand predictions then take about 3,000 calls, [\d,]+ tokens, \$\d", shown)


def test_the_other_flags_reach_the_job(command, files, monkeypatch):
    monkeypatch.setattr("textual_bayes.cli.runs.estimate_and_run", lambda *given: print(json.dumps(given[3])))
    flags = ["--decider", "agreement", "--prior-model", "local", "--unanswerable", "none"]
    body = json.loads(command("fit", *files, *flags, "--demonstrations", "0").stdout)

    assert body | {"examples": []} == {
        "prompt": PROMPT,
        "decider": "agreement",
        "models": {"prior": "local"},
        "unanswerable": "none",
        "demonstrations": 0,
        "examples": [],
    }


def test_an_answer_has_probabilities_and_an_abstention_a_reason(fitted, command, service):
    answered = command("predict", "own", "Broken item 7001.").stdout.splitlines()
    scored = command("score", "own", "Broken item 7001.", "positive").stdout.splitlines()
    prediction = service.client.predict("own", "Broken item 7001.", seed=0)

    assert re.fullmatch(r"Probabilities: \w+ \d+%; \w+ <?\d+%", answered[1])
    assert scored[-2:] == [formatting.ABSTAINED, "The job is not sure enough of it."]
    assert "probability" in prediction._repr_html_()
    overruled = {"abstain": False, "agreement": 0, "alternatives": [Group("positive", 1.0)]}
    assert "The replies favour another answer" in prediction.model_copy(update=overruled)._repr_html_()


def test_an_export_says_that_it_holds_rows(fitted, command):
    exported = command("export", "own")
    rows = json.loads(exported.stdout)["labelled_rows"]
    assert f"warning: this export holds {len(rows)} of your labelled rows" in exported.stderr


def test_a_recalibration_takes_another_max_miss(fitted, command, service):
    shown = command("recalibrate", service.client.job("own").id, "--max-miss", "positive=0.4", "--no-promote")
    assert "at most 40% of the inputs that are truly 'positive' get another answer" in " ".join(
        shown.stdout.split()
    )


def test_a_predict_only_key_gets_probabilities_but_no_prompt_or_row(fitted, service):
    question, headers = {"input": "Great buy."}, {"Authorization": "Bearer asker"}
    chat = {"model": "own", "messages": [{"role": "user", "content": "Great buy."}]}
    bodies = [
        ("/v1/chat/completions", chat),
        ("/v1/chat/completions", chat | {"stream": True}),
        ("/predict", {"job": "own", **question}),
        ("/predict/batch", {"job": "own", "inputs": [question]}),
        ("/score", {"job": "own", "answer": "negative", **question}),
    ]
    replies = [service.http.post(path, json=body, headers=headers) for path, body in bodies]

    assert all('"probabilities"' in each.text and '"abstain_reason"' in each.text for each in replies)
    assert sum(replies[0].json()["textual_bayes"]["probabilities"].values()) == pytest.approx(1)
    replies.append(service.http.get("/v1/models/own", headers=headers).raise_for_status())
    assert not any(re.search(r"policy|item \d", each.text) for each in replies)
    for path in ("/jobs/own", "/jobs/own/samples", "/jobs/own/export", "/ui/jobs/own", "/ui/playground"):
        assert service.http.get(path, headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("plain", "ending"),
    [
        (0.7, "a gain of 10.0 points, give or take 4.0."),
        (0.82, "a loss of 2.0 points, give or take 4.0. These rows show no clear difference."),
        (0.8, "no gain, give or take 4.0. These rows show no clear difference."),
    ],
)
def test_a_gain_within_its_margin_is_not_claimed(plain, ending):
    *_, last = formatting.gains(Gains(100, Performance(0.8, {}), Performance(plain, {}), None, 0.04))
    assert last.endswith(ending)
