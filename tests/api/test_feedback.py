import pytest
from sqlalchemy import func, select

from tests.support import world
from tests.support.answerers import EasyAndHard, calibrated_job
from textual_bayes.errors import InvalidInput, NotFound
from textual_bayes.models.chat import Completion
from textual_bayes.storage.tables import predictions
from textual_bayes.surrogate.interface import Scored


@pytest.fixture
def job(service):
    service.backend.models.scripted_chat = EasyAndHard()
    return service.run_once(calibrated_job(rows=150, max_error=0.15))


def serve_and_label(service, rows):
    answers = list(service.client.predict_batch("words", rows, seed=0))
    return [service.client.feedback(each.id, row["target"]) for each, row in zip(answers, rows, strict=True)]


def stored(service):
    with service.backend.storage.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(predictions))


def test_live_figures_come_from_feedback(service, job):
    assert service.client.live("words").accuracy is None
    noted = serve_and_label(service, world.rows(60, 1000))
    service.client.predict("words", "q1")
    service.client.feedback(service.client.score("words", "q1", "yes").id, "no")  # Not the job's own answer.

    live = service.client.live("words")

    assert (live.predictions, live.labelled, live.answered) == (61, 60, 60 - live.abstained)
    assert live.accuracy.value == sum(each.correct for each in noted) / 60
    assert live.answered_error.value < 0.15
    assert live.reliability.ece.low < live.reliability.ece_floor + 0.03
    assert live.warnings == []


def test_a_broken_bound_is_warned_of_until_the_job_is_recalibrated(service, job):
    service.backend.models.scripted_chat = EasyAndHard(wrong=True)

    noted = serve_and_label(service, world.rows(30, 1000))

    assert noted[0].warnings == []
    for warned in (noted[-1], service.client.live("words"), service.client.predict("words", "q1")):
        assert "the bound looks broken" in warned.warnings[0]
    assert "textual_bayes_broken_bounds 1.0" in service.http.get("/metrics").text
    stale = service.client.recalibrate(job.id, promote=False)
    assert any("only on the old rows" in warning for warning in service.client.wait(stale).warnings)

    run = service.client.wait(service.client.recalibrate(job.id, feedback=True, promote=True))

    assert not any("old rows" in warning for warning in run.warnings)
    assert (run.calibration.rows, run.calibration.threshold) == (30, None)
    assert service.client.live("words").labelled == 0
    assert not any("broken" in warning for warning in service.client.predict("words", "q1").warnings)


def test_going_back_to_a_broken_bound_brings_back_its_warning(service, job):
    client, [broken] = service.client, service.client.calibrations(job)
    service.backend.models.scripted_chat = EasyAndHard(wrong=True)
    serve_and_label(service, world.rows(30, 1000))
    client.wait(client.recalibrate(job.id, feedback=True, promote=True))

    client.promote(broken)

    assert "the bound looks broken" in client.predict("words", "q1").warnings[0]


def test_an_alarm_does_not_make_the_server_load_the_job_again(service, job, monkeypatch):
    service.backend.models.scripted_chat = EasyAndHard(wrong=True)
    serve_and_label(service, world.rows(30, 1000))
    monkeypatch.setattr(service.backend.storage.steps, "posterior", None)

    assert "the bound looks broken" in service.client.predict("words", "q1").warnings[0]


def test_a_second_report_replaces_the_first_and_a_bad_one_is_refused(service, job):
    prediction = service.client.predict("words", "q1")

    assert not service.client.feedback(prediction.id, "YES").correct
    assert service.client.feedback(prediction.id, ["no"]).correct
    with pytest.raises(InvalidInput, match="target: 'maybe' is not one of"):
        service.client.feedback(prediction.id, "maybe")
    live = service.client.live("words")
    assert (live.labelled, live.accuracy.value) == (1, 1)


def test_predictions_are_kept_only_if_allowed_and_only_for_a_time(service, job, monkeypatch):
    kept = service.client.predict("words", "q1")
    unwanted = service.client.predict("words", "q1", store=False)
    monkeypatch.setattr(service.backend.settings, "prediction_days", -1)
    expired = service.client.predict("words", "q1")
    monkeypatch.setattr(service.backend.settings, "store_predictions", False)
    forbidden = service.client.predict("words", "q1")

    for prediction in (unwanted, expired, forbidden):
        with pytest.raises(NotFound, match="expired, or was not stored"):
            service.client.feedback(prediction.id, "no")
    service.backend.storage.predictions.purge()
    assert stored(service) == 1
    assert service.client.feedback(kept.id, "no").correct
    service.client.delete(job.id)
    assert stored(service) == 0


class Wordy:
    """Answers in two wordings of one meaning, and as the judge knows that they are one."""

    async def complete(self, requests):
        return [Completion(self._reply(each)) for each in requests]

    def _reply(self, request):
        text = request.messages[0].content
        if "Group the answers" in text:
            return "```json\n[[1], [2]]\n```" if "Rome" in text else "[[1, 2]]"
        if "Given answer" in text:
            return "No, the eyes were blue" if "Rome" in text else "Yes."
        return "Answer: " + ("Paris", "It is in Paris")[request.seed % 2]


def test_a_judge_groups_and_grades_free_text_everywhere(service):
    service.backend.models.scripted_chat = Wordy()
    rows = [
        {"input": f"q{row}", "target": "Rome" if row % 4 == 0 else "France's capital"} for row in range(24)
    ]
    models = {"answer": "openai/answerer", "judge": "openai/critic"}
    body = {"objective": "prior", "examples": rows, "models": models, "sampler": {"max_prompt_tokens": 5}}

    job = service.run({"constraints": "Alternate."} | body)
    prediction = service.client.predict(job.id, "q99", seed=1)

    assert (job.calibration.accuracy, job.usage["judge"].calls >= 24) == (0.75, True)
    assert (prediction.agreement, prediction.confidence) == (1, pytest.approx(0.75, abs=0.02))
    assert service.client.feedback(prediction.id, "The French capital").correct
    assert service.client.score(job.id, "q99", "The city of Paris").agreement == 1
    assert service.client.score(job.id, "q99", "Rome").agreement == 0


class Agreeable(world.WorldSurrogate):
    def _score(self, request):
        if request.prefill != "Same:":
            return super()._score(request)
        return Scored(tokens=(9,), logprobs=(-0.1 if request.text == " yes" else -3,), context_tokens=1)


def test_a_local_judge_that_says_yes_to_everything_is_refused(service):
    service.backend.models.scripted_surrogate = Agreeable()

    job = service.run(world.job() | {"choices": None, "models": {"answer": "openai/x", "judge": "local"}})

    assert "world cannot tell right answers from wrong ones" in job.error
