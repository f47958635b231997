"""Samples follow the posterior under a hosted prior, and with demonstrations as a second part.

Run with `-s` to see the distances.
"""

import math
import random
from collections import Counter
from dataclasses import replace
from itertools import permutations

import pytest

from tests.support import world
from tests.support.chains import assert_same_steps, walk
from tests.support.service import scripted_service
from textual_bayes.common.seeds import Key
from textual_bayes.models.chat import Completion
from textual_bayes.sampler import moves, prior, target, templates
from textual_bayes.task.definition import Example, Question

TOLERANCE = 0.05
WRITTEN = {"a": 0.6, "b": 0.05, "a b a": 0.15, "a b a b": 0.1, "": 0.1}
"""What the hosted prior writes. The last is invalid, and one approach in twelve always gives `b`."""
ROWS = [*world.EXAMPLES, *world.rows(2, first=3)]


@pytest.fixture(autouse=True)
def _small_waves(monkeypatch):
    monkeypatch.setattr(target, "WAVE_ROWS", 1)


def skill(prompt, shown, question):
    """Returns the chance of a right answer. Of the demonstrations, the last counts most."""
    return world.skill(prompt, question) * math.prod(
        (1.0, 0.6)[world.row_of(each) % 2] ** (0.5 + place / 2) for place, each in enumerate(shown)
    )


def _skill_in(chat):
    return skill(
        chat[0].content.partition("\n")[0], [turn.content for turn in chat[1:-1:2]], chat[-1].content
    )


class Surrogate(world.WorldSurrogate):
    def _score_answer(self, request):
        chance, is_right = (
            _skill_in(request.messages),
            request.text.strip() == world.right_answer(request.messages[-1].content),
        )
        return math.log(chance if is_right else 1 - chance)


class Chat:
    async def complete(self, requests):
        return [Completion(self._reply(each.messages, random.Random(each.seed))) for each in requests]

    def _reply(self, chat, draw):
        if chat[0].role != "system":
            return (
                "b"
                if templates.APPROACHES[0] in chat[0].content
                else draw.choices(*zip(*WRITTEN.items(), strict=True))[0]
            )
        right = world.CHOICES.index(world.right_answer(chat[-1].content))
        return f"Answer: {world.CHOICES[right if draw.random() < _skill_in(chat) else 1 - right]}"


MODELS = {"surrogate": Surrogate(), "chat": Chat()}


def job(steps, move, likelihood, demonstrations=0, prior="openai/writer"):
    body = world.job(chains=2, warmup=2, steps=steps // 2, moves={move: 1}, beta=1.0, likelihood=likelihood)
    body["models"]["prior"] = prior
    return body | {"examples": ROWS[: 3 + 2 * bool(demonstrations)], "demonstrations": demonstrations}


def posterior(body, shown):
    """Returns the posterior of (prompt, demonstrations), worked out without any of the sampler's code."""
    written = {text: 11 / 12 * chance + (text == "b") / 12 for text, chance in WRITTEN.items() if text}
    priors = world.posterior(beta=0) if body["models"]["prior"] == "local" else written
    inputs = {number: row["input"] for number, row in enumerate(body["examples"], start=1)}
    weights = {}
    for prompt, weight in priors.items():
        for rows in permutations(shown, body["demonstrations"]):
            if len({body["examples"][row - 1]["target"] for row in rows}) < len(rows):
                continue  # The prior shows each label once before it shows any twice.
            chances = [
                skill(prompt, [inputs[row] for row in rows], inputs[each]) for each in inputs.keys() - shown
            ]
            is_graded = body["sampler"]["likelihood"] == "graded"
            weights[prompt, rows] = weight * math.prod(
                0.1 + 0.8 * each if is_graded else each for each in chances
            )
    return {state: weight / sum(weights.values()) for state, weight in weights.items()}


async def distance(body):
    states, rows = [], {}
    async for _, step, state, _ in walk(body, **MODELS):
        rows = state.fit.rows
        states += [(state.texts["system"], state.demonstrations)] * (step > body["sampler"]["warmup"])
    shown = set(range(1, len(body["examples"]) + 1)) - rows.keys()
    measured, noise = world.total_variation(states, posterior(body, shown)), world.noise(states)
    print(f"total variation {measured:.3f}, noise {noise:.3f}, over {len(Counter(states))} states")
    return measured, noise


async def test_the_api_makes_the_very_same_steps(tmp_path):
    with scripted_service(tmp_path, chat=Chat()) as service:
        service.backend.models.scripted_surrogate = Surrogate()
        await assert_same_steps(service, job(20, "audition", "graded", demonstrations=1), **MODELS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        pytest.param(job(4000, "redraw", "direct"), id="direct"),
        pytest.param(job(8000, "redraw", "graded"), id="graded"),
        pytest.param(job(3000, "audition", "direct", demonstrations=1), id="audition with a demonstration"),
        pytest.param(job(8000, "redraw", "direct", demonstrations=1), id="redraw with a demonstration"),
        pytest.param(job(24_000, "regrow", "direct", demonstrations=2, prior="local"), id="swaps"),
    ],
)
async def test_samples_follow_the_posterior(body):
    measured, _ = await distance(body)

    assert measured < TOLERANCE


@pytest.mark.slow
async def test_it_fails_when_a_draw_that_repeats_the_prompt_is_drawn_again(monkeypatch):
    propose = moves.Redraw.propose

    async def distinct(self, key, target, state, name, feedback):
        proposal = await propose(self, key, target, state, name, feedback)
        is_same = not isinstance(proposal, prior.Invalid) and proposal.prompt == state.prompts[name]
        return await distinct(self, key.fold("again"), target, state, name, feedback) if is_same else proposal

    monkeypatch.setattr(moves.Redraw, "propose", distinct)

    measured, noise = await distance(job(3000, "redraw", "direct"))

    assert measured - noise > TOLERANCE


@pytest.mark.slow
async def test_it_fails_when_new_demonstrations_keep_the_old_scores(monkeypatch):
    parameter = target.Target.parameter
    monkeypatch.setattr(
        target.Target, "parameter", lambda self, state: parameter(self, replace(state, demonstrations=()))
    )

    measured, noise = await distance(job(2000, "redraw", "direct", demonstrations=1))

    assert measured - 2 * noise > TOLERANCE


LABELLED = {row: Example(row, Question(f"q{row}"), (label,)) for row, label in enumerate("aaabb")}
EVEN = [
    rows
    for rows in permutations(LABELLED, 3)
    if sorted(LABELLED[row].targets for row in rows)[1:] == [("a",), ("b",)]
]


def swapped(demonstrations, steps):
    rows = demonstrations.sample(Key())
    return [rows := demonstrations.swap(Key((step,)), rows) for step in range(steps)]


def test_draws_and_swaps_are_uniform_over_the_orders_that_share_the_labels_evenly():
    demonstrations, uniform = prior.DemonstrationPrior(LABELLED, 3), dict.fromkeys(EVEN, 1 / len(EVEN))
    draws = [demonstrations.sample(Key((index,))) for index in range(5000)]

    assert world.total_variation(draws, uniform) < TOLERANCE
    assert world.total_variation(swapped(demonstrations, 20_000), uniform) < TOLERANCE


def test_it_fails_when_a_swap_may_bring_in_another_label():
    demonstrations = prior.DemonstrationPrior(LABELLED, 3)
    vars(demonstrations)["_groups"] = [(sorted(LABELLED), 3)]

    assert (
        world.total_variation(swapped(demonstrations, 5000), dict.fromkeys(EVEN, 1 / len(EVEN)))
        > 4 * TOLERANCE
    )
