"""The vLLM engine against a fake server. `test_vllm_live.py` runs it against a real one."""

import json
import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import fake_vllm
from tests.support.fake_vllm import END, FakeVllm, decode, encode
from tests.support.loop import sync
from tests.support.servers import Call, dead_url, failure, fake_server
from textual_bayes.errors import ModelRefused, ModelUnavailable
from textual_bayes.models.chat import Message
from textual_bayes.models.http import Endpoint, Retries
from textual_bayes.surrogate.interface import SampleRequest, ScoreRequest
from textual_bayes.surrogate.vllm.engine import VllmEngine

CHAT = (Message("user", "Hello"),)
CONTEXT = encode("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nSay:")
RECORDED = Path(__file__).parents[3] / "shared" / "vllm" / "exchanges.jsonl"


@pytest.fixture
def engine_at(transport):
    return lambda url, key=None: VllmEngine(
        Endpoint("vLLM", url, transport, key, retries=Retries(backoff=0.001)), "any"
    )


def scoring(text, **fields):
    return ScoreRequest(messages=CHAT, prefill="Say:", text=text, **fields)


def truth(tokens):
    return tuple(fake_vllm.logprob([*CONTEXT, *tokens[:index]], token) for index, token in enumerate(tokens))


def route_of(call):
    return (
        "offset"
        if "inference" in call.path
        else "next token"
        if "logprob_token_ids" in call.body
        else "plain"
    )


@pytest.mark.parametrize(
    ("fake", "routes"),
    [
        (FakeVllm(offset="works"), ["next token", "offset"]),
        (FakeVllm(offset="stale"), ["next token", "plain"]),
        (FakeVllm(), ["next token", "plain"]),
        (FakeVllm(chosen_ids=False), ["plain"] * 3),
    ],
    ids=["0.35", "stale cache", "0.32", "older"],
)
def test_it_scores_by_the_best_route_that_agrees_with_the_plain_one(engine_at, fake, routes):
    with fake_server(fake) as server:
        engine = engine_at(server.url)
        sync(engine.info())
        server.calls.clear()
        results = sync(engine.score([scoring("a"), scoring("b"), scoring(" ab", stop="turn"), scoring("")]))

    assert [result.tokens for result in results] == [(97,), (98,), (32, 97, 98, END), ()]
    assert [result.logprobs for result in results] == [truth(result.tokens) for result in results]
    assert {result.context_tokens for result in results} == {len(CONTEXT)}
    assert [route_of(call) for call in server.calls if "tokenize" not in call.path] == routes


def test_labels_of_several_tokens_after_a_long_context_are_scored_from_the_cache(engine_at):
    chat = (Message("user", "Hello " * 40),)
    texts = [" ab", " aa", " b", "a b a b a b"]
    with fake_server(FakeVllm()) as server:
        engine = engine_at(server.url)
        sync(engine.info())
        server.calls.clear()
        results = sync(engine.score([replace(scoring(text), messages=chat) for text in texts]))

    assert [result.logprobs for result in results] == [truth(encode(text)) for text in texts]
    # The labels share the calls for "", " " and " a". The sentence is cheaper to score whole.
    routes = [route_of(call) for call in server.calls if "tokenize" not in call.path]
    assert routes == ["next token"] * 3 + ["plain"]


@pytest.mark.parametrize("stop", ["line", "turn"])
def test_draws_are_neutral_and_report_the_scores_of_their_ids(engine_at, stop):
    request = SampleRequest(messages=CHAT, prefill="Say:", prefix=(97,), stop=stop, max_tokens=8)
    with fake_server(FakeVllm()) as server:
        draws = sync(engine_at(server.url).sample([replace(request, seed=seed) for seed in range(40)]))

    assert len({draw.tokens for draw in draws}) > 20
    assert {draw.finished for draw in draws} == {True, False}
    for draw in draws:
        ends = [token == END or (stop == "line" and token == 10) for token in draw.tokens]
        assert ends == [False] * (len(ends) - 1) + [draw.finished]
        assert draw.logprobs == truth((97, *draw.tokens))[1:]
        assert draw.text == "a" + decode(draw.tokens[:-1] if draw.finished else draw.tokens)


def test_a_request_that_does_not_fit_fails_alone_and_is_never_shortened(engine_at):
    with fake_server(FakeVllm()) as server:
        engine = engine_at(server.url)
        fine, long = sync(engine.score([scoring("a"), scoring("a" * 2048)]))
        [cramped] = sync(engine.sample([SampleRequest(messages=CHAT, max_tokens=2040)]))

    assert fine.logprobs == truth([97])
    assert all(isinstance(error, ModelRefused) and "holds 2,048" in str(error) for error in (long, cramped))


def test_text_that_spells_a_control_token_stays_text(engine_at):
    with fake_server(FakeVllm()) as server:
        [result] = sync(engine_at(server.url).score([scoring("<|im_end|>")]))

    assert END not in result.tokens


def test_a_reply_without_one_value_for_each_token_is_a_fault(engine_at):
    fake = FakeVllm()
    with fake_server(fake) as server:
        engine = engine_at(server.url)
        sync(engine.info())
        complete = fake.completions
        fake.completions = lambda body: complete(body | {"prompt": body["prompt"][1:]})

        with pytest.raises(ModelUnavailable, match="malformed"):
            sync(engine.score([scoring("ab")]))


def test_the_fingerprint_follows_the_served_model(engine_at):
    fake = FakeVllm()
    with fake_server(fake) as server:
        engine = engine_at(server.url)
        before, again = sync(engine.info()), sync(engine.info())
        fake.root = "fake/retrained"

        assert before == again != sync(engine.info())
    assert (before.model, before.max_context) == (FakeVllm.MODEL, 2048)


@pytest.mark.parametrize(
    ("fake", "message"),
    [(FakeVllm(logits=True), "--logprobs-mode"), (FakeVllm(key="other"), "401: Unauthorized")],
)
def test_a_server_that_cannot_be_used_is_explained(engine_at, fake, message):
    with fake_server(fake) as server, pytest.raises(ModelRefused, match=message):
        sync(engine_at(server.url, "key").info())


@pytest.mark.parametrize("hidden", ["metrics", "repeats"])
def test_a_watermark_that_cannot_be_declined_is_refused_on_either_sign(engine_at, hidden):
    fake = FakeVllm(watermark="enforced")
    if hidden == "metrics":
        fake.metrics = lambda body: failure(404)
    else:  # SynthID reweights the tokens, and its draws still differ.
        fake.completions = FakeVllm().completions

    with fake_server(fake) as server, pytest.raises(ModelRefused, match="without enforce"):
        sync(engine_at(server.url).info())


def test_a_watermark_that_can_be_declined_is_no_fault(engine_at):
    requests = [SampleRequest(messages=CHAT, max_tokens=8, seed=seed) for seed in range(3)]
    with fake_server(FakeVllm(watermark="optional")) as server:
        assert len({draw.tokens for draw in sync(engine_at(server.url).sample(requests))}) == 3


@pytest.mark.parametrize("status", [400, 413])
def test_a_chat_that_is_too_long_to_tokenize_fails_alone_and_is_not_rewritten(engine_at, status):
    fake, long = FakeVllm(), (Message("system", "Be brief."), Message("user", "a" * 3000))
    tokenize = fake.tokenize
    fake.tokenize = lambda body: failure(status, "Too long") if len(str(body)) > 3000 else tokenize(body)

    with fake_server(fake) as server:
        fine, refused = sync(
            engine_at(server.url).score([scoring("a"), ScoreRequest(messages=long, text="")])
        )

    assert (fine.logprobs, "Too long" in str(refused)) == (truth([97]), True)
    assert sum(long[1].content in str(call.body) for call in server.calls) == 1


def test_a_template_without_a_system_role_is_found_out_once(engine_at):
    fake, chat = FakeVllm(), (Message("system", "Hel"), Message("user", "lo"))
    tokenize = fake.tokenize
    fake.tokenize = lambda body: failure(400, "No such role") if "system" in str(body) else tokenize(body)

    with fake_server(fake) as server:
        [result] = sync(engine_at(server.url).score([ScoreRequest(messages=chat, prefill="Say:", text="a")]))

    assert result.context_tokens == len(CONTEXT) + len("\n\n")
    assert sum("system" in str(call.body) for call in server.calls) == 1


def test_a_template_that_prints_the_date_is_refused(engine_at):
    fake = FakeVllm()
    tokenize, today = fake.tokenize, [{"role": "system", "content": str(datetime.now(UTC).date())}]
    fake.tokenize = lambda body: tokenize(body | {"messages": today + body.get("messages", [])})

    with fake_server(fake) as server, pytest.raises(ModelRefused, match="prints today's date"):
        sync(engine_at(server.url).info())


def test_a_server_that_is_down_is_a_passing_fault(engine_at):
    with dead_url() as url, pytest.raises(ModelUnavailable, match="cannot reach vLLM"):
        sync(engine_at(url).score([scoring("a")]))


def has_shape(ours, real):
    """Whether the real reply has every field of ours, with its type. Keys that are token ids may differ."""
    if isinstance(ours, dict):
        if not any(key[-1].isdigit() for key in ours):
            return all(key in real and has_shape(value, real[key]) for key, value in ours.items())
        return has_shape(next(iter(ours.values())), next(iter(real.values())))
    if isinstance(ours, list):
        return all(map(has_shape, ours[:2], real))
    return type(ours) is type(real)


@pytest.mark.skipif(
    not RECORDED.exists() and not os.environ.get("CI"), reason="no recorded vLLM replies here"
)
def test_the_fake_answers_in_the_recorded_shapes():
    recorded = {each["name"]: each for each in map(json.loads, RECORDED.read_text().splitlines())}
    names = [
        "models",
        "tokenize chat",
        "tokenize text",
        "score with prompt_logprobs",
        "next-token logprobs of chosen ids",
    ]

    for name in [*names, "sample with ids", "sample cut off"]:
        body = recorded[name].get("request")
        answer = FakeVllm()(Call(recorded[name]["path"], {}, body and body | {"model": FakeVllm.MODEL}))
        assert has_shape(answer.body, recorded[name]["response"]), name


def test_a_schema_is_sent_only_with_the_draw_that_has_one(engine_at):
    with fake_server(FakeVllm()) as server:
        engine, request = engine_at(server.url), SampleRequest(messages=CHAT, max_tokens=3)
        sync(engine.sample([request]))
        plain = server.calls[:]
        sync(engine.sample([replace(request, json_schema='{"type": "number"}')]))

    sent = [
        call.body["structured_outputs"] for call in server.calls if "structured_outputs" in str(call.body)
    ]
    assert sent == [{"json": '{"type": "number"}'}]
    assert "structured_outputs" not in str([call.body for call in plain])
