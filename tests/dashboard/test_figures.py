"""What the pages say, checked against the API."""

import csv
import re
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import update

from tests.support import world
from tests.support.pages import post, text_of
from tests.support.servers import failure, fake_server, surrogate_server, world_provider
from tests.support.service import scripted_service, start_service
from tests.support.waiting import until
from textual_bayes.api.dashboard.diffs import diff
from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import CommitteeSummary
from textual_bayes.calibration.fitting import uncalibrated
from textual_bayes.common.telemetry import Event, Tally, counting_prediction, taking_tallies
from textual_bayes.display.charts import draw_curve, draw_risk, draw_traces
from textual_bayes.ensemble.polling import Rule
from textual_bayes.errors import ModelError
from textual_bayes.sampler.state import DEMONSTRATIONS
from textual_bayes.settings import Settings
from textual_bayes.storage import Storage
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.monitoring import KEPT_MINUTES, Heartbeat, ProgressRate, overview, progress_rates
from textual_bayes.storage.tables import activity, jobs, names


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database_url(request, tmp_path_factory):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path_factory.mktemp('home') / 'test.db'}"
    return request.getfixturevalue("postgres").create_database()


def test_steps_shares_and_traces(database_url, tmp_path, monkeypatch):
    with scripted_service(tmp_path, database_url=database_url) as service:
        job = service.run(world.job(chains=3, warmup=3, steps=40, thin=2))
        steps, storage = list(service.client.steps(job.id)), service.backend.storage
        options = storage.jobs.get(job.id).config.sampler

        moves, cursor = [], None
        while cursor or not moves:
            found = storage.steps.moves(job.id, options, 7, cursor)
            moves, cursor = moves + found.items, found.next
        assert [move.step for move in moves] == sorted(steps, key=lambda each: (-each.step, -each.chain))
        states = {(each.chain, each.step): each.prompts for each in steps}
        assert all(move.before == states[move.step.chain, move.step.step - 1] for move in moves[:-3])
        chosen = storage.steps.moves(job.id, options, 200, chain=1, outcome="accepted").items
        accepted = [each for each in steps if each.record.outcome == "accepted"]
        assert [move.step for move in reversed(chosen)] == [each for each in accepted if each.chain == 1]
        rate = progress_rates(storage.database, [job.id])[job.id]
        assert (rate.acceptance, rate.steps, rate.remaining) == (len(accepted) / len(steps), len(steps), 0)

        shares = storage.steps.shares(job.id, options)
        counts = {each.prompts["system"]: round(each.share * 60) for each in shares.items}
        assert (counts, shares.is_thinned) == (Counter(service.prompts(job)), False)

        monkeypatch.setattr("textual_bayes.storage.steps.TRACE_POINTS", 5)
        monkeypatch.setattr("textual_bayes.storage.steps.COUNTED_SAMPLES", 12)
        trace = storage.steps.traces(job.id, options)[2]
        assert (len(trace), trace[-1]) == (5, (43, steps[-1].log_likelihood, steps[-1].length))
        assert "Of 12 samples, evenly spaced" in text_of(service.http.get(f"/ui/jobs/{job.id}"))

        step = next(each for each in reversed(steps) if each.chain == 0 and each.record.outcome == "accepted")
        ratio = step.record.terms.total + step.record.likelihood_gain
        shown = text_of(service.http.get(f"/ui/jobs/{job.id}?chain=0&outcome=accepted"))
        assert re.search(r"log ratio (\S+)", shown)[1] == f"{ratio:+.2f}"
        rejected = text_of(service.http.get(f"/ui/jobs/{job.id}?outcome=rejected"))
        assert rejected.count("and the chain stayed where it was") == rejected.count("rejected Chain") > 0


def test_activity_adds_up_over_processes(database_url):
    event = Event("call", "a server", "error")
    with closing(Storage(database_url)) as one, closing(Storage(database_url)) as other:
        one.operations.record({event: Tally(2, 3.0, 2.5, "first")})
        other.operations.record({event: Tally(1, 1.0, 1.0, "second")})
        tallies = [each.tally for each in one.operations.recent() if each.event == event]
        assert sum(tallies, Tally()) == Tally(3, 4.0, 2.5, "second")

        with one.database.writing() as connection:
            connection.execute(
                update(activity)
                .where(activity.c.subject == "a server")
                .values(minute=activity.c.minute - 300)
            )
        other.operations.record({event: Tally(1, 1.0, 1.0, "third")})
        one.purge()
        [week] = (each for each in one.operations.recent(KEPT_MINUTES, 600) if each.event == event)
        assert week.tally == Tally(4, 5.0, 2.5, "third")
        assert [each.tally.number for each in one.operations.recent() if each.event == event] == [1]


def test_a_replaced_job_loses_its_alarm_unless_it_is_still_asked(database_url, tmp_path):
    with scripted_service(tmp_path, database_url=database_url) as service:
        storage, old = service.backend.storage, service.run(world.job() | {"name": "words"})

        def is_reported():
            is_shown = "the bound looks broken" in text_of(service.http.get("/ui/operations"))
            assert overview(storage.database).alarms == is_shown
            return is_shown

        storage.predictions.set_alarm(storage.jobs.get(old.id), "the bound looks broken")
        storage.operations.record({Event("prediction", old.id, "answered"): Tally(1)})
        assert is_reported()
        service.client.import_posterior(service.client.export_posterior(old.id))
        assert not is_reported()
        with storage.database.writing() as connection:  # Now it was replaced before that prediction.
            connection.execute(update(jobs).values(finished_at=jobs.c.finished_at - 600))
            connection.execute(update(names).values(chosen_at=names.c.chosen_at - 600))
        assert is_reported()


def test_the_operations_page_names_what_is_wrong(tmp_path):
    with taking_tallies():
        pass  # Those of other tests.
    with fake_server(world_provider) as provider, surrogate_server() as surrogate:
        providers = {"openai": {"base_url": provider.url}}
        settings = Settings(home=tmp_path, surrogate_url=surrogate, providers=providers, retry_attempts=1)
        with start_service(settings) as service:
            job = service.run(world.job(moves={"regrow": 1}) | {"name": "words"})
            service.client.predict(job.id, "q1", samples=3)
            shown = text_of(service.http.get("/ui/operations"))
            assert "Nothing needs attention" in shown
            assert re.search(r"alive \d+ s ago \d of 32", shown)
            assert re.search(r"'openai' 3 \d+ ms \d+ ms 0% - The surrogate service \d+", shown)

            calls = re.search(r"surrogate service [\d,]+", shown)[0]
            assert service.http.get("/readyz").is_success
            assert calls in text_of(service.http.get("/ui/operations"))

            provider.respond = lambda call: failure(401, "bad key")
            with pytest.raises(ModelError):
                service.client.predict(job.id, "q1", samples=1)
            operations = service.backend.storage.operations
            operations.beat(Heartbeat("lost", "elsewhere", 7, concurrency=4, lease_seconds=0.01))
            until(lambda: not operations.workers()[-1].is_alive)
            shown = text_of(service.http.get("/ui/operations"))
            for problem in (
                "Worker 7 on elsewhere has been silent",
                "25% of the calls to the provider 'openai' failed",
            ):
                assert problem in shown
            assert "50% of the predictions of words failed" in shown
            assert re.search("Just now: .*answered 401: bad key", shown)

            operations.beat(Heartbeat("gone", "elsewhere", 8, concurrency=4, lease_seconds=0.01))
            until(lambda: "Worker 8" in text_of(service.http.get("/ui/operations")))
            assert "Worker 8" not in text_of(post(service, "/ui/operations/dismiss", problem="worker gone"))
    assert [worker.heartbeat.id for worker in operations.workers()] == ["lost"]


@pytest.mark.parametrize(
    ("steps", "silence", "is_held", "stalled"),
    [
        (10, 20, False, False),
        (10, 40, False, True),
        (10, 800, True, False),
        (10, 1300, True, True),
        (1, 1300, True, False),
    ],
)
def test_slow_is_not_stalled(steps, silence, is_held, stalled):
    pace = ProgressRate(silence + 200, steps, 30, silence, is_held, None)
    assert pace.is_stalled(lease_seconds=30) == stalled


def test_an_outage_of_the_database_is_shown_and_loses_no_counts(tmp_path, monkeypatch):
    def down(*arguments):
        raise DatabaseUnavailable("it is down")

    with scripted_service(tmp_path) as service:
        job = service.run(world.job())
        with monkeypatch.context() as patch:
            patch.setattr(service.backend.storage.operations, "record", down)
            patch.setattr(service.backend.storage.database, "reading", down)
            with counting_prediction(job.id) as decided:
                decided(True)
            with pytest.raises(DatabaseUnavailable):
                service.backend.report_activity()
            shown = text_of(service.http.get("/ui/operations"))
            assert "The database is not ready: it is down Database down Broker ok" in shown
        assert re.search(rf"{job.id} 1 \d+ ms 100%", text_of(service.http.get("/ui/operations")))


def test_a_flat_trace_is_drawn():
    for values in ([-0.3, -0.30000000000000004], [-1e30, -1e30]):
        assert b"<svg" in draw_traces({0: list(enumerate(values))}, "Fit", warmup=0, dark=False)


def test_time_left_follows_the_pace_so_far(tmp_path):
    with scripted_service(tmp_path) as service:
        job = service.client.fit(**world.job(steps=10**6))
        until(lambda: service.client.job(job).progress.done)
        assert re.search(r"running [\d,]+ of 2,000,004 steps, about \d+ ", text_of(service.http.get("/")))
    assert ProgressRate(100, 10, 30, 0, True, None).seconds_left == 300
    assert ProgressRate(100, 0, 30, 0, True, None).seconds_left is None


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Be brief", "Be brief and kind.", [("same", "Be brief "), ("ins", "and kind.")]),
        (
            "Say a word.",
            "Say one word.",
            [("same", "Say "), ("del", "a "), ("ins", "one "), ("same", "word.")],
        ),
        ("Be brief now", "Be brief", [("same", "Be brief "), ("del", "now")]),
        ("请回答", "请解答", [("same", "请"), ("del", "回"), ("ins", "解"), ("same", "答")]),
    ],
)
def test_diffs(old, new, expected):
    assert list(diff(old, new)) == expected


def test_a_step_that_changes_the_demonstrations(service):
    body = world.job(chains=1, warmup=0, moves={"regrow": 1}) | {"examples": world.rows(10)}
    job = service.run(body | {"demonstrations": 2})
    [*_, step] = (each for each in service.client.steps(job) if each.record.name == DEMONSTRATIONS)

    shown = text_of(service.http.get(f"/ui/jobs/{job.id}"))
    sheet = service.http.get(f"/ui/jobs/{job.id}/samples.csv").text.splitlines()

    rows = ", ".join(map(str, step.demonstrations))
    assert f"show these rows: {step.record.proposal}. Rows shown after this step: {rows}" in shown
    assert "Export, with labelled rows" in shown
    assert sheet[0].endswith('"system","demonstrations"')
    assert rows.replace(",", "") in [cells[-1] for cells in csv.reader(sheet)]


def test_the_charts_of_a_learned_decider_are_on_its_score():
    committee = CommitteeSummary(1, 1, 0, log_probabilities=False, embedding=None)
    calibration = replace(uncalibrated(2, Rule(1, False), None), committee=committee)

    def drawn(draw, **changes):
        attempt = Attempt(answer="yes", agreement=1, learned_score=0.6, correct=True)
        return draw(calibration, [attempt, replace(attempt, correct=False, **changes)], dark=False)

    for draw in (draw_curve, draw_risk):
        assert drawn(draw) == drawn(draw, agreement=0.2) != drawn(draw, learned_score=0.2)
    assert b"decider's score" in drawn(draw_curve)
