"""Bad input gets an error that names the cause, and the row where there is one."""

import json

import pytest

from tests.support import world
from tests.support.core import Spy
from textual_bayes.web.limits import BODY_BYTES

ROW = {"input": "q0", "target": "yes"}
JSON = {"Content-Type": "application/json"}


def detail_of(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()["detail"]


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"examples": []}, "examples: at least one is required"),
        (
            {"examples": [ROW, {"input": "q1", "target": "maybe"}]},
            "examples[1].target (row 2): 'maybe' is not one of",
        ),
        ({"examples": [ROW, {"input": "q1"}]}, "examples[1].target (row 2): Field required"),
        ({"examples": [{"input": " ", "target": "yes"}]}, "examples[0].input (row 1): must not be blank"),
        ({"examples": [{"input": "a\x00", "target": "yes"}]}, "examples[0].input (row 1): holds U+0000"),
        ({"examples": [{"input": "\ud800", "target": "yes"}]}, "examples[0].input (row 1)"),
        (dict.fromkeys("abcdefgh"), "e: unknown field; and 3 more"),
        ({"choices": ["yes", "no", "Yes."]}, "'yes' and 'Yes.' cannot be told apart"),
        ({"choices": None, "answer_type": "number"}, "(row 1): 'yes' is not a number"),
        ({"constraints": ""}, "constraints: must not be blank"),
        ({"temprature": 1}, "temprature: unknown field"),
        ({"\ud800": 1}, ""),
        ({"name": "a/b"}, "name: must be printable, without a slash"),
        ({"models": {"answer": "gpt-4o"}}, "models.answer: unknown model 'gpt-4o'"),
        ({"models": {"critic": "nowhere/gpt"}}, "models.critic: unknown model 'nowhere/gpt'"),
        (
            {"models": {"answer": {"name": "openai/x", "base_url": "x"}}},
            "models.answer.base_url: unknown field",
        ),
        ({"models": {"answer": "openai/new"}, "budget": {"max_usd": 1}}, "'openai/new' has no price"),
        ({"sampler": {"moves": {"mutate": 1}}}, "sampler.moves.mutate: Input should be 'rewrite'"),
        ({"sampler": {"moves": {"regrow": 0}}}, "sampler: moves needs a move with a weight above 0"),
        ({"sampler": {"steps": 2, "thin": 3}}, "leaves no sample"),
        ({"calibration": {"alpha": 0.2}}, "alpha and required_fraction are for long answers"),
        (
            {"objective": "claims", "choices": None, "voting": {"early_stop": True}},
            "voting.early_stop: a long answer",
        ),
        ({"sampler": {"beta": float("nan")}}, "sampler.beta"),
        ({"sampler": {"chains": 257}}, "sampler.chains: Input should be less than or equal to 256"),
    ],
)
def test_a_bad_job_is_refused_and_not_stored(service, change, detail):
    response = service.http.post("/jobs", content=json.dumps(world.job() | change), headers=JSON)

    assert detail in detail_of(response, 422)
    assert "default factory" not in response.text
    assert list(service.client.jobs()) == []


@pytest.mark.parametrize(
    ("content", "headers", "status", "detail"),
    [
        ('{"constraints": ', JSON, 422, "not valid JSON: Expecting value at character 16"),
        ("[]", JSON, 422, "must be a JSON object"),
        ("{}", {"Content-Type": "text/plain"}, 422, "Content-Type: application/json"),
        ("[" * 100_000, JSON, 413, "nested deeper than the limit of 32"),
    ],
    ids=["broken", "array", "not JSON", "nested"],
)
def test_a_bad_body_is_explained(service, content, headers, status, detail):
    assert detail in detail_of(service.http.post("/jobs", content=content, headers=headers), status)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_huge_body_is_refused(service, chunked):
    body = b" " * (BODY_BYTES + 1)

    response = service.http.post("/jobs", content=iter([body]) if chunked else body, headers=JSON)

    assert "32 MiB" in detail_of(response, 413)


@pytest.mark.parametrize(
    ("method", "path", "status", "detail"),
    [
        ("GET", "/jobs/nothing", 404, "'nothing'"),
        ("GET", "/jobs/nothing/samples", 404, "'nothing'"),
        ("POST", "/jobs/nothing/cancel", 404, "'nothing'"),
        ("POST", "/jobs/nothing/resume", 404, "'nothing'"),
        ("DELETE", "/jobs/nothing", 404, "'nothing'"),
        ("GET", "/jobs/a%00", 422, "job: holds U+0000"),
        ("GET", "/jobs?limit=1001", 422, "limit: "),
        ("GET", "/jobs/nothing/steps?cursor=x", 422, "cursor: "),
        ("PUT", "/jobs", 405, "Method Not Allowed"),
    ],
)
def test_a_bad_address_is_explained(service, method, path, status, detail):
    assert detail in detail_of(service.http.request(method, path), status)


@pytest.mark.parametrize("words", [25_000, 3_500], ids=["alone", "with its reasoning"])
def test_an_example_longer_than_the_context_is_named_before_money_is_spent(service, words):
    service.backend.models.scripted_chat = chat = Spy(world.WorldChat())
    fits = {"input": "q1", "context": "word " * 2000, "target": "no"}

    job = service.run(
        world.job(likelihood="reasoned") | {"examples": [ROW, fits, ROW | {"context": "w " * words}]}
    )

    assert job.status == "failed"
    assert job.error.startswith("examples[2] (row 3)")
    assert chat.requests == []


@pytest.mark.parametrize(
    ("prompt", "sampler", "reason"),
    [
        ("a b a b a b", {}, "does not end within 5 tokens"),
        ("a\nb", {"prompt_style": "line"}, "more than one line"),
    ],
)
def test_an_invalid_initial_prompt_is_named(service, prompt, sampler, reason):
    job = service.run(world.job(**sampler) | {"initial_prompt": prompt})

    assert job.status == "failed"
    assert job.error.startswith("initial_prompt")
    assert reason in job.error


def test_a_long_initial_prompt_gets_room_by_default(service):
    job = service.run(
        world.job(max_prompt_tokens=None, steps=1, warmup=0, moves={"regrow": 1})
        | {"initial_prompt": "a b\n" * 50}
    )

    plan = service.backend.storage.jobs.get(job.id).plan
    assert (job.status, plan.prompt_style, plan.max_prompt_tokens) == ("succeeded", "paragraph", 256)
