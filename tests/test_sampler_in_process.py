"""The Python interface, with the small world's surrogate and critic behind local servers."""

import gc
import random
import threading
from itertools import count

import pytest
from pydantic import BaseModel, Field

from tests.support import world
from tests.support.loop import sync
from tests.support.servers import fake_server, surrogate_server, world_provider
from textual_bayes import Sampler
from textual_bayes.errors import Conflict, InvalidInput
from textual_bayes.serving.connections import Models

CONSTRAINTS = {"first": "Alternate.", "second": "Alternate."}
SHORT = {"chains": 2, "warmup": 2, "steps": 6, "max_prompt_tokens": world.MAX_TOKENS}


@pytest.fixture(scope="module", autouse=True)
def _models():
    with (
        surrogate_server() as url,
        fake_server(world_provider) as provider,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("TEXTUAL_BAYES_SURROGATE_URL", url)
        patch.setenv("OPENAI_BASE_URL", provider.url)
        yield


def system(prompts, question):
    """Right only if its first prompt begins with "b", which the prior makes the less likely."""
    return world.right_answer(question) if prompts["first"].startswith("b") else "maybe"


def make(function=system, examples=None, **options):
    options = {
        "critic": "openai/critic",
        "prior": "local",
        "decider": "agreement",
        "sampler": SHORT,
        **options,
    }
    return Sampler(function, CONSTRAINTS, examples or world.rows(6), **options)


def test_it_goes_on_while_its_chains_have_not_converged():
    with make(sampler=SHORT | {"steps": 2, "max_steps": 7}) as sampler:
        assert len(sampler.run().samples) == 2 * 7


def test_it_learns_calibrates_and_answers():
    with make(
        examples=world.rows(70), choices=world.CHOICES, calibration={"max_error": 0.1}, threads=4
    ) as sampler:
        with pytest.raises(Conflict, match="until `run` has finished"):
            sampler.predict("q1")
        prediction = sampler.run().predict("q1")

    assert [(each.chain, each.step) for each in sampler.samples] == [
        (c, s) for c in (0, 1) for s in range(3, 9)
    ]
    assert all(each.prompts["first"].startswith("b") for each in sampler.samples)
    assert (prediction.answer, prediction.calibrated, prediction.abstain) == ("no", True, False)
    assert (sampler.calibration.rows, sampler.diagnostics.verdict) == (35, "too_short")


def test_a_score_needs_no_targets_and_sees_the_whole_answer_and_row():
    seen = set()

    def writes(prompts, question, context):
        return f"{context}\n{prompts['first']}\n{prompts['rules']}"

    def score(answer, example):
        seen.add((answer.split("\n")[0], answer.split("\n")[2], example["weight"]))
        return answer.count("b") / 2

    rows = [{"input": "q1", "context": "c", "weight": 7}]
    with make(writes, rows, score=score, initial_prompts={"rules": "Held"}) as sampler:
        answer = sampler.run().predict("q2", context="c").answer

    assert answer.split("\n")[::2] == ["c", "Held"]
    assert seen == {("c", "Held", 7)}
    assert {step.record.name for step in sampler.steps} == set(CONSTRAINTS)


def test_the_system_and_the_score_run_on_the_callers_thread():
    threads = set()

    def noting(result):
        return lambda *arguments: threads.add(threading.current_thread()) or result

    with make(noting("yes"), score=noting(1)) as sampler:
        sampler.run().predict("q1")

    assert threads == {threading.current_thread()}


def test_an_exception_in_the_system_loses_only_its_step():
    calls = count()

    def flaky(prompts, question):
        if next(calls) in (150, 190):
            raise TimeoutError
        return system(prompts, question)

    with make() as undisturbed, make(flaky) as sampler:
        for _ in range(2):
            with pytest.raises(TimeoutError):
                sampler.run()

        assert sampler.run().steps == undisturbed.run().steps


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": lambda prompts, question: 4}, "must return a string or None, not int"),
        ({"score": lambda answer, example: 1 + random.random()}, "from 0 to 1, but row"),
        ({"score": lambda answer, example: "good"}, "from 0 to 1, but row"),
        ({"examples": [{"input": "q1"}]}, r"target \(row 1\): Field required"),
        ({"sampler": {"likelihood": "direct"}}, "can only be graded"),
        ({"critic": "gpt"}, "unknown model 'gpt'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InvalidInput, match=message), make(**options) as sampler:
        sampler.run()


def test_it_still_answers_once_it_is_closed():
    with make() as sampler:
        sampler.run()

    assert sampler.predict("q1").answer in ("no", "maybe")


def test_one_that_is_never_closed_is_closed_when_the_event_loop_collects_it(monkeypatch):
    close, closed = Models.close, threading.Event()
    monkeypatch.setattr(Models, "close", lambda models: close(models) or closed.set())
    samplers = [make()]

    async def collect():
        samplers.clear()
        gc.collect()

    sync(collect())

    assert closed.wait(30)


class Parity(BaseModel):
    row: int
    is_even: bool = Field(serialization_alias="isEven")


def test_a_function_can_answer_with_a_pydantic_model():
    def parity(prompts, question):
        return Parity(row=world.row_of(question), is_even=world.row_of(question) % 2 == 0)

    examples = [{"input": f"q{row}", "target": parity({}, f"q{row}")} for row in range(3)]
    with make(parity, examples, schema=Parity, sampler=SHORT | {"warmup": 0, "steps": 1}) as sampler:
        prediction = sampler.run().predict("q7")

    assert Parity(**prediction.value) == Parity(row=7, is_even=False)
    assert prediction.fields["is_even"].confidence == 1
    with pytest.raises(InvalidInput, match="compared with targets"):
        make(parity, examples, schema=Parity, score=lambda answer, example: 1)
