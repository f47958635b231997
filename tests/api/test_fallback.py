"""A job with a fallback model, through the whole service."""

import math
import random
import re
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import anyio
import pytest

from tests.support.service import ScriptedModels, start_service
from textual_bayes import Posterior
from textual_bayes.errors import InvalidInput, ModelUnavailable
from textual_bayes.models.chat import Completion, Token
from textual_bayes.models.faults import InputRefused, Rejected
from textual_bayes.settings import Settings

PRICES = {"cheap/small": {"input": 1, "output": 1}, "dear/large": {"input": 20, "output": 20}}
CHOICES = ["red", "green", "blue"]
EASY, HARD = "Case 1000.", "Case 1002."


def colour(number):
    return random.Random(number).choice(CHOICES)


def rows(count, first=0):
    return [{"input": f"Case {number}.", "target": colour(number)} for number in range(first, first + count)]


@dataclass
class Model:
    """This model is right and sure about the cases that it `knows`, and guesses at the others."""

    name: str
    knows: object
    logprobs: bool = False
    trouble: object = None
    """A coroutine function that takes the place of its replies."""
    calls: list = field(default_factory=list)
    can_hedge = False

    async def send(self, request):
        self.calls.append(request)
        if self.trouble:
            return await self.trouble()
        found = re.search(r"Case (\d+)", request.messages[-1].content)
        number = int(found[1]) if found else 0
        guess = random.Random(f"{number} {request.seed}").choice(CHOICES)
        answer, chance = (colour(number), 0.98) if self.knows(number) else (guess, 0.4)
        odds = {f" {each}": math.log(chance if each == answer else (1 - chance) / 2) for each in CHOICES}
        tokens = Token("Answer:", 0.0), Token(f" {answer}", math.log(chance), tuple(odds.items()))
        shown = tokens if self.logprobs and request.logprobs else ()
        return Completion(f"Answer: {answer}", True, 20, 5, model=self.name, logprobs=shown)


def raising(error):
    async def trouble():
        raise error

    return trouble


def usual_models():
    return {
        "cheap": Model("small-1", lambda number: number % 5 not in (2, 3), logprobs=True),
        "dear": Model("large-1", lambda number: number % 50 != 7),
    }


class TwoProviders(ScriptedModels):
    def hosted(self, model, urgent):
        return self.scripted_chat[model.provider]


def job(**fields):
    return {
        "prompt": "Name the colour.",
        "choices": CHOICES,
        "examples": rows(120),
        "demonstrations": 0,
        "models": {"answer": "cheap/small", "fallback": "dear/large"},
        "voting": {"samples": 1},
        "calibration": {"max_error": 0.15},
    } | fields


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    # The providers are never called: they only make the models' names known.
    providers = {name: {"base_url": "http://127.0.0.1"} for name in usual_models()}
    settings = Settings(
        home=tmp_path_factory.mktemp("home"), prices=PRICES, providers=providers, embedding_model="none"
    )
    with start_service(settings, partial(TwoProviders, chat=usual_models())) as service:
        fitted = service.run(job(name="colours"))
        assert fitted.status == "succeeded", fitted.error
        yield service, fitted


@pytest.fixture
def service(_running):
    service, _ = _running
    models = service.backend.models.scripted_chat
    for name, usual in usual_models().items():
        vars(models[name]).update(vars(usual))
    service.client.predict("colours", HARD)  # The fallback is seen to be well again.
    models["dear"].calls.clear()
    return service


@pytest.fixture
def cheap(service):
    return service.backend.models.scripted_chat["cheap"]


@pytest.fixture
def dear(service):
    return service.backend.models.scripted_chat["dear"]


@pytest.fixture
def fitted(_running):
    return _running[1]


def claims(prediction):
    return prediction.answered_by, prediction.bound is not None, prediction.abstain_reason


def test_the_fallback_gets_only_what_the_first_would_abstain_on(service, dear):
    easy = service.client.predict("colours", EASY)
    assert claims(easy) == ("answer", True, None)
    assert not dear.calls

    hard = service.client.predict("colours", HARD)
    assert claims(hard) == ("fallback", True, None)
    assert hard.answer == colour(1002)
    assert hard.confidence == pytest.approx(hard.probabilities[hard.answer])
    assert hard.confidence > 0.7
    assert {role: used.calls for role, used in hard.usage.items()} == {"answer": 1, "fallback": 1}
    assert hard.samples.used == 2


def test_the_job_reports_the_share_and_cost_that_traffic_then_has(service, fitted):
    first, second = fitted.calibration.cascade.tiers
    served = [service.client.predict("colours", row["input"]) for row in rows(25, 1000)]

    assert (first.model, second.model) == ("cheap/small", "dear/large")
    assert first.answered + second.answered == pytest.approx(fitted.calibration.coverage)
    assert fitted.calibration.coverage > 0.9
    assert fitted.calibration.accuracy > 0.85
    assert second.asked == pytest.approx(fmean("fallback" in each.usage for each in served), abs=0.15)
    reported = first.thousand_predictions.usd + second.thousand_predictions.usd
    paid = 1000 * fmean(sum(used.usd for used in each.usage.values()) for each in served)
    assert reported == pytest.approx(paid, rel=0.35)
    assert reported < 0.6 * fitted.calibration.cascade.fallback_only.usd


def test_the_estimate_covers_the_fallbacks_calls(fitted):
    assert 0 < fitted.usage["fallback"].calls <= fitted.estimate.usage["fallback"].calls


def test_exact_samples_are_the_first_models_raw_vote(service, dear):
    prediction = service.client.predict("colours", HARD, samples=3)

    assert (prediction.answered_by, prediction.samples.used, prediction.calibrated) == ("answer", 3, False)
    assert not dear.calls


def test_a_callers_answer_is_scored_by_the_model_that_would_answer(service):
    right, wrong = (service.client.score("colours", HARD, each) for each in (colour(1002), colour(1001)))

    assert colour(1001) != colour(1002)
    assert right.answered_by == wrong.answered_by == "fallback"
    assert right.confidence > 0.7 > wrong.confidence


def test_a_changed_fallback_keeps_no_bound(service, dear):
    dear.name = "large-2"
    prediction = service.client.predict("colours", HARD)

    assert claims(prediction) == ("fallback", False, "model_changed")
    assert "large-2 answered as fallback" in prediction.warnings[0]


def test_a_changed_first_model_does_not_pay_for_the_fallback(service, cheap, dear):
    cheap.name = "small-2"

    assert claims(service.client.predict("colours", HARD)) == ("answer", False, "model_changed")
    assert not dear.calls


def test_a_failing_fallback_abstains_and_spares_the_inputs_that_do_not_need_it(service, dear):
    dear.trouble = raising(ModelUnavailable("Down"))
    hard = service.client.predict("colours", HARD)

    assert claims(hard) == ("answer", False, "calls_failed")
    assert hard.samples.failed == 1
    assert "Down" in hard.warnings[0]
    assert claims(service.client.predict("colours", EASY)) == ("answer", True, None)


def test_an_input_that_the_fallback_refuses_is_an_abstention(service, dear):
    dear.trouble = raising(InputRefused("Too long", 400))

    assert claims(service.client.predict("colours", HARD)) == ("answer", False, "calls_failed")


@pytest.fixture
def ask(service):
    """It asks a copy of the job whose first model is not certified alone."""
    document = service.client.export_posterior("colours")
    document["config"]["name"], document["calibration"]["cascade"]["alone"] = None, None
    return partial(service.client.predict, service.client.import_posterior(document).id)


async def say_nothing():
    return Completion("", model="large-1")


def test_a_fallback_that_keeps_giving_no_answer_is_out_until_it_gives_one(ask, dear):
    for trouble in (raising(Rejected("Bad Request", 400)), say_nothing):
        dear.trouble = trouble
        assert [ask(each).abstain for each in (HARD, HARD, EASY, HARD)] == [True, True, False, True]
        assert claims(ask(EASY)) == ("answer", False, "calls_failed")

        dear.trouble = None
        assert claims(ask(EASY)) == ("fallback", True, None)


def test_a_first_model_that_is_not_certified_alone_stops_with_the_fallback(ask, dear):
    assert claims(ask(EASY)) == ("answer", True, None)

    dear.name = "large-2"
    assert [ask(each).abstain_reason for each in (HARD, EASY)] == ["model_changed"] * 2

    dear.name = "large-1"
    assert [claims(ask(EASY)) for _ in range(2)] == [("fallback", True, None), ("answer", True, None)]


def test_a_fallback_that_hangs_gives_an_abstention_by_the_deadline(service, dear):
    dear.trouble = anyio.sleep_forever
    prediction = service.client.predict("colours", HARD, timeout_seconds=2)

    assert claims(prediction) == ("answer", False, "calls_failed")


def test_a_full_gate_turns_away_only_the_inputs_that_need_it(service, dear):
    with service.backend.models.gates["dear"].admitting(10**6):
        easy, hard = (service.client.predict("colours", each) for each in (EASY, HARD))

    assert (easy.abstain_reason, hard.abstain_reason) == (None, "calls_failed")
    assert not dear.calls


def test_an_export_answers_alike_when_imported_and_in_process(service, monkeypatch):
    document = service.client.export_posterior("colours")
    imported = service.client.import_posterior(document | {"config": document["config"] | {"name": None}})
    monkeypatch.setattr("textual_bayes.inprocess._open_models", lambda owned: service.backend.models)

    with Posterior(document) as posterior:
        made = [
            service.client.predict("colours", HARD, seed=1),
            service.client.predict(imported.id, HARD, seed=1),
            posterior.predict(HARD, seed=1),
        ]

    assert {(each.confidence, *claims(each)) for each in made} == {
        (made[0].confidence, "fallback", True, None)
    }


def test_an_export_cannot_keep_its_bound_without_its_fallback(service):
    document = service.client.export_posterior("colours")
    del document["config"]["models"]["fallback"]

    with pytest.raises(InvalidInput, match="fallback"):
        service.client.import_posterior(document)


def test_a_recalibration_certifies_a_new_version_of_the_fallback(service, dear, fitted):
    dear.name = "large-2"
    run = service.client.recalibrate(fitted.id, rows(40, 2000), promote=False)
    calibration = service.client.wait(run).calibration

    assert calibration.coverage > 0.9
    assert calibration.cascade.tiers[1].answered > 0.2
    assert {each.model for each in calibration.conditions.setups} == {"small-1", "large-2"}


def test_an_evaluation_tests_the_cascade_as_it_is_served(service):
    run = service.client.evaluate("colours", rows(20, 3010), methods=["served"])
    served = service.client.wait(run).report.methods["served"]

    assert served.accuracy.value >= 0.9
    assert served.coverage.value >= 0.9
    assert 1.2 < served.cost.calls.value < 1.7


def test_a_plain_vote_can_have_a_fallback(service):
    fields = {
        "decider": "agreement",
        "voting": {"samples": 4},
        "calibration": {"max_error": 0.2, "fraction": 0.9},
    }
    fitted = service.run(job(examples=rows(45), **fields))
    first, second = fitted.calibration.cascade.tiers

    assert fitted.calibration.coverage > 0.9
    assert first.answered > 0.5
    assert second.answered > 0.1


def test_with_no_bound_it_gets_only_unreadable_inputs_and_the_job_says_so(service, cheap):
    fitted = service.run(job(examples=rows(40), calibration={}))
    assert any("with no bound" in warning for warning in fitted.warnings)
    assert fitted.calibration.cascade.tiers[1].asked == 0
    assert claims(service.client.predict(fitted.id, HARD)) == ("answer", False, None)

    async def mumble():
        return Completion("", model=cheap.name)

    cheap.trouble = mumble
    prediction = service.client.predict(fitted.id, HARD)
    assert (prediction.answer, *claims(prediction)) == (colour(1002), "fallback", False, None)


def test_a_tight_budget_is_shared_between_the_two_models(service, fitted):
    cap = int(0.85 * sum(used.calls for used in fitted.usage.values()))
    thrifty = service.run(job(budget={"max_calls": cap}))

    assert thrifty.status == "succeeded", thrifty.error
    assert thrifty.calibration.cascade.tiers[1].answered > 0.2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"models": {"answer": "cheap/small", "fallback": "local"}}, "must be a hosted model"),
        ({"models": {"answer": "cheap/small", "fallback": "nobody/large"}}, "models.fallback: .*nobody"),
        ({"answer_type": "set", "examples": [{"input": "a", "target": ["red"]}]}, "an object or a set"),
        ({"objective": "claims", "choices": None, "calibration": {}}, "for short answers"),
    ],
)
def test_what_cannot_be_supported_is_refused(service, fields, message):
    with pytest.raises(InvalidInput, match=message):
        service.client.fit(**job(**fields))
