"""The commands that answer a file: `label`, and `predict` with a file."""

import csv
import json

import pytest

from tests.cli import inprocess
from tests.support import hosted, world
from tests.support.processes import environment
from tests.support.servers import failure
from textual_bayes.cli.predict import _patiently
from textual_bayes.errors import RateLimited


@pytest.fixture(scope="module")
def stand(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with hosted.hosted_service(home, retry_attempts=1) as (service, provider):
        service.run(hosted.job(voting={"samples": 1}))

        def run(*arguments, status=0):
            return inprocess.run(*arguments, "--url", service.url, env=environment(home=home), status=status)

        yield run, provider


def write_rows(path, count, first):
    path.write_text("Id,Text\n" + "".join(f"{n:04},q{n}\n" for n in range(first, first + count)))
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_same_command_goes_on_after_its_budget_and_then_costs_nothing(stand, tmp_path):
    run, provider = stand
    source, out = write_rows(tmp_path / "in.csv", 20, 200), tmp_path / "out.csv"
    command = ("label", "openai", source, "--output", out)
    provider.calls.clear()

    assert "20 hosted calls" in run("label", "openai", source, "--estimate").stdout
    stopped = run(*command, "--max-calls", 12, status=1)
    [part] = tmp_path.glob("out.partial-*.csv")
    assert "again with a larger budget" in stopped.stderr
    assert sum(row["error"] == "not labelled yet" for row in read_rows(part)) == 8
    assert not out.exists()
    part.write_text("edited")
    run(*command, status=1)
    rest = run("label", "openai", source, "--estimate")
    assert "8 hosted calls" in rest.stdout
    assert "may need 20" in rest.stderr
    resumed = run(*command, "--max-calls", 20)
    again = run(*command, "--json")
    run("label", "openai", source, "--output", tmp_path / "out.jsonl")

    assert "Answered 20 of 20 rows" in resumed.stdout
    assert list(read_rows(out)[0]) == ["Id", "Text", "answer", "confidence", "abstain", "error"]
    assert [(row["Id"], row["answer"]) for row in read_rows(out)] == [
        (f"{n:04}", world.right_answer(f"q{n}")) for n in range(200, 220)
    ]
    assert (len(provider.calls), part.read_text()) == (20, "edited")
    assert "20 of 20" in run("jobs", "show", json.loads(again.stdout)["id"]).stdout


def test_a_partial_file_that_is_given_as_the_input_stays_as_it_is(stand, tmp_path):
    run, out = stand[0], tmp_path / "out.csv"
    run("label", "openai", write_rows(tmp_path / "in.csv", 4, 500), "-o", out, "--max-calls", 2, status=1)
    [part] = tmp_path.glob("out.partial-*.csv")
    before = part.read_bytes()

    run("label", "openai", part, "-o", out, "--max-calls", 3, status=1)
    run("label", "openai", part, "-o", out, "--max-calls", 4)

    assert part.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "message"),
    [("in.csv", "never overwritten"), ("out.doc", "must end in"), ("missing/out.csv", "cannot write")],
)
def test_an_output_that_cannot_be_written_is_refused_before_any_call(stand, tmp_path, name, message):
    run, provider = stand
    source = write_rows(tmp_path / "in.csv", 3, 300)
    provider.calls.clear()

    assert message in run("label", "openai", source, "--output", tmp_path / name, status=1).stderr
    assert (provider.calls, list(tmp_path.iterdir())) == ([], [source])


def test_predict_asks_again_for_the_rows_that_a_provider_put_off(stand, tmp_path):
    run, provider = stand
    busy = [failure(429, "slow down", {"Retry-After": "1"})] * 2
    provider.calls.clear()
    provider.respond = lambda call: busy.pop() if busy else hosted.right(call)

    result = run("predict", "openai", write_rows(tmp_path / "in.csv", 5, 400), "-o", tmp_path / "out.csv")

    assert [row["answer"] for row in read_rows(tmp_path / "out.csv")] == [
        world.right_answer(f"q{n}") for n in range(400, 405)
    ]
    assert len(provider.calls) == 7
    assert "Waiting 1 s" in result.stderr
    assert "textual-bayes label" in result.stderr


def test_predict_waits_as_long_as_the_server_asks_but_not_for_ever(monkeypatch):
    pauses, error = [], RateLimited("too many")
    error.retry_after = 50
    monkeypatch.setattr("textual_bayes.cli.predict.time", type("Clock", (), {"sleep": pauses.append}))

    def ask(job, rows):
        raise error

    with pytest.raises(RateLimited):
        _patiently(ask, "job", [{"input": "q"}])
    assert pauses == [50, 50]
