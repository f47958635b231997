import itertools
import math
import threading

import pytest
from anyio import to_thread

from tests.support import world
from tests.support.answerers import Wordy
from tests.support.core import Says, Spy, Writes
from tests.support.waiting import until
from textual_bayes.errors import Conflict, NotFound
from textual_bayes.models.chat import Usage

CONTRACT_JOB = {
    **world.job(),
    "name": "reviews",
    "initial_prompt": "a b",
    "examples": [{"input": f"q{row}", "context": "optional", "target": ["yes"]} for row in range(5)],
    "models": {"answer": "openai/answerer", "critic": {"name": "openai/critic"}, "judge": "openai/critic"},
    "sampler": {
        **{"chains": 4, "warmup": 10, "steps": 20, "thin": 2, "beta": 1.0, "seed": 0, "likelihood": "direct"},
        **{"moves": {"rewrite": 1, "guided": 2, "regrow": 1}, "max_prompt_tokens": 5},
    },
    "calibration": {"fraction": 0.4, "max_error": 0.1, "delta": 0.05},
    "budget": {"max_calls": 5000, "max_tokens": 2000000, "max_usd": 5},
}


def test_a_job_from_posting_to_samples(service):
    response = service.http.post("/jobs", json=CONTRACT_JOB)
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    service.client.wait(response.json()["id"])

    job = service.http.get(response.headers["location"]).json()
    samples = service.http.get("/jobs/reviews/samples").json()
    steps = list(service.client.steps("reviews"))

    assert (job["status"], job["error"], job["exact"]) == ("succeeded", None, True)
    assert job["progress"] == {"done": 120, "total": 120}
    assert job["diagnostics"]["acceptance"].keys() == {"rewrite", "guided", "regrow"}
    assert sum(move["proposed"] for move in job["diagnostics"]["acceptance"].values()) == 80
    assert job["usage"]["critic"]["usd"] == pytest.approx(job["usage"]["critic"]["calls"] * 400e-6)
    assert samples["next"] is None
    assert [(sample["chain"], sample["step"], sample["prompts"]) for sample in samples["items"]] == [
        (step.chain, step.step, step.prompts) for step in steps if not step.warmup and step.step % 2 == 0
    ]
    assert [(step.chain, step.step) for step in steps] == [(c, s) for c in range(4) for s in range(1, 31)]


def test_only_constraints_and_examples_are_required(service):
    minimal = {
        "constraints": "Add.",
        "examples": [{"input": "1+1", "target": 2}, {"input": "1/2", "target": "0.5"}],
    }

    config = service.http.post("/jobs", json=minimal).json()["config"]

    assert (config["answer_type"], config["models"]["critic"]["name"]) == ("number", "local")
    assert "hosted" not in config["sampler"]["warmup_moves"]


def test_a_hosted_critic_writes_prompts_in_warm_up_and_the_job_stays_exact(service):
    job = service.run(world.job(warmup=10))

    moves = {(step.warmup, step.record.move) for step in service.client.steps(job.id)}
    assert (True, "hosted") in moves
    assert (False, "hosted") not in moves
    assert job.exact


@pytest.mark.parametrize(
    ("sampler", "reason"),
    [
        ({"moves": {"hosted": 1, "regrow": 1}}, "hosted move"),
        ({"batch_size": 1, "beta": 30}, "mini-batch of 1"),
        ({"batch_size": 3, "moves": {"hosted": 0, "regrow": 1}}, None),
    ],
)
def test_an_inexact_job_says_why(service, sampler, reason):
    job = service.run(world.job(**sampler))

    assert (job.status, job.exact) == ("succeeded", reason is None)
    assert job.inexact_reason is None or reason in job.inexact_reason


def test_the_seed_decides_the_samples(service):
    first, again, other = (service.prompts(service.run(world.job(seed=seed))) for seed in (1, 1, 2))

    assert first == again != other


@pytest.mark.parametrize(("likelihood", "lowered"), [("direct", False), ("reasoned", True), ("graded", True)])
def test_beta_is_lowered_for_a_noisy_likelihood(service, likelihood, lowered):
    examples = [{"input": f"q{row}", "target": world.right_answer(f"q{row}")} for row in range(30)]

    job = service.run(world.job(likelihood=likelihood) | {"examples": examples})

    assert job.status == "succeeded"
    assert 0.1 < job.beta < 0.6 if lowered else job.beta == 1


def test_verbatim_does_not_normalise_over_the_choices(service):
    direct, verbatim = (
        {each.prompts["system"]: each.log_likelihood for each in service.client.samples(service.run(job).id)}
        for job in (world.job(likelihood="direct"), world.job(likelihood="verbatim"))
    )

    gaps = [verbatim[prompt] - direct[prompt] for prompt in direct.keys() & verbatim.keys()]
    assert gaps
    assert gaps == pytest.approx([len(world.EXAMPLES) * math.log(1 / 3)] * len(gaps))


def test_rows_set_aside_never_reach_a_chain_nor_do_their_duplicates(service):
    models = service.backend.models
    models.scripted_surrogate, models.scripted_chat = Spy(world.WorldSurrogate()), Spy(world.WorldChat())
    examples = [{"input": f"q{row}{mark}", "target": "yes"} for row in range(10) for mark in ("", "?")]

    job = service.run(
        world.job(moves={"guided": 1}) | {"examples": examples, "calibration": {"fraction": 0.4}}
    )

    requests = models.scripted_surrogate.requests + models.scripted_chat.requests
    seen = {request.messages[1].content for request in requests if len(request.messages) == 2}
    held_out = {
        example.question.input for example in service.backend.storage.jobs.examples(job.id, "certify")
    }
    assert (len(seen), len(held_out)) == (12, 4)  # Each held-out question counts once.
    assert {text.rstrip("?") for text in seen}.isdisjoint(text.rstrip("?") for text in held_out)


def test_pages_cover_everything_once(service):
    jobs = [service.run(world.job(chains=3, steps=5)) for _ in range(3)]

    def walk(path):
        items, params = [], {"limit": 2}
        while True:
            page = service.http.get(path, params=params).json()
            items += page["items"]
            if page["next"] is None:
                return items
            params["cursor"] = page["next"]

    assert [job["id"] for job in walk("/jobs")] == [job.id for job in reversed(jobs)]
    for kind, count in (("samples", 15), ("steps", 21)):
        path = f"/jobs/{jobs[0].id}/{kind}"
        assert walk(path) == service.http.get(path).json()["items"]
        assert len(walk(path)) == count


class Pausing(world.WorldSurrogate):
    """It draws for a few steps, and then waits until `go_on` is set."""

    def __init__(self):
        super().__init__()
        self._calls, self.go_on = itertools.count(), threading.Event()

    async def sample(self, requests):
        if next(self._calls) >= 20 and not self.go_on.is_set():
            await to_thread.run_sync(self.go_on.wait, 60)
        return await super().sample(requests)


def test_a_cancelled_job_stands_still_and_resumes_to_the_same_samples(service):
    body = world.job(steps=30)
    service.backend.models.scripted_surrogate = surrogate = Pausing()
    job = service.client.fit(**body)
    until(lambda: service.client.job(job.id).progress.done)

    cancelled = service.client.cancel(job.id)
    surrogate.go_on.set()
    undisturbed = service.run(body)

    assert (cancelled.status, service.client.job(job.id).progress) == ("cancelled", cancelled.progress)
    assert cancelled.progress.done < cancelled.progress.total
    service.client.resume(job.id)
    assert service.prompts(service.client.wait(job.id)) == service.prompts(undisturbed)
    for change in (service.client.cancel, service.client.resume):
        with pytest.raises(Conflict, match="succeeded"):
            change(job.id)


def test_a_name_points_at_one_succeeded_job_and_moves_both_ways(service):
    client, named = service.client, world.job() | {"name": "ma tâche #1"}
    old, new, trial = service.run(named), service.run(named), service.run(named | {"promote": False})
    assert client.job("ma tâche #1").id == new.id

    for job in (trial, old):
        client.promote(job.id)
        assert client.job("ma tâche #1").id == job.id
    with pytest.raises(NotFound, match="takes an id, not a name"):
        client.delete("ma tâche #1")
    client.delete(old.id)
    with pytest.raises(NotFound):
        client.job("ma tâche #1")


def test_an_idempotency_key_makes_one_job(service):
    first, again = (service.client.fit(**world.job(), idempotency_key="once") for _ in range(2))

    assert [job.id for job in service.client.jobs()] == [first.id] == [again.id]
    with pytest.raises(Conflict, match=first.id):
        service.client.fit(**world.job(seed=9), idempotency_key="once")


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "value"), [("max_calls", 100), ("max_tokens", 60_000), ("max_usd", 0.9)])
def test_a_budget_holds_across_chains_and_can_be_raised(service, cap, value):
    body = world.job(chains=4, steps=500, moves={"guided": 1})
    service.backend.models.scripted_chat = Wordy()

    job = service.run_to_rest(body | {"budget": {cap: value}})

    hosted = job.usage["answer"] + job.usage["critic"]
    assert (job.status, cap in job.error) == ("budget_exhausted", True)
    assert 0 < getattr(hosted, cap.removeprefix("max_")) <= value
    service.client.resume(job.id, budget={})
    until(lambda: service.client.job(job.id).progress.done > job.progress.done + 20)


def test_a_budget_that_comes_late_counts_what_was_spent(service):
    job = service.client.fit(**world.job(steps=5000, moves={"guided": 1}))
    until(lambda: service.client.job(job.id).progress.done > 50)
    service.client.cancel(job.id)
    until(lambda: service.client.job(job.id).usage.get("critic", Usage()).calls > 20)
    done = service.client.job(job.id).progress.done

    service.client.resume(job.id, budget={"max_calls": 20})

    stopped = service.client.wait(job.id)
    assert (stopped.status, stopped.progress.done) == ("budget_exhausted", done)


@pytest.mark.parametrize(
    ("constraints", "prompt", "answer"),
    [("Réponds brièvement.", "Sois précis.", "Genève"), ("请简短回答。", "只写城市。", "北京")],
)
def test_another_language_is_asked_for_and_kept(service, constraints, prompt, answer):
    models = service.backend.models
    models.scripted_surrogate = surrogate = Spy(Writes(prompt))
    models.scripted_chat = chat = Spy(Says(f"Answer: {answer}"))
    body = world.job(likelihood="graded", moves={"regrow": 1}, warmup=0, steps=1, chains=1, beta=1)

    job = service.run(
        body
        | {
            "constraints": constraints,
            "choices": None,
            "examples": [{"input": constraints, "target": answer}],
        }
    )

    asked = surrogate.requests[0].messages[0].content
    assert (constraints in asked, "in the language of the requirements" in asked) == (True, True)
    assert chat.requests[0].messages[0].content.startswith(prompt)
    assert service.client.predict(job.id, constraints).answer == answer
