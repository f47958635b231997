import math

import pytest

from tests.support.core import Says
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.systems import ChatSystem
from textual_bayes.errors import ModelRefused
from textual_bayes.models.chat import Completion
from textual_bayes.sampler.likelihood import Direct, Graded, Reasoned
from textual_bayes.surrogate.interface import LOG_ZERO, Scored
from textual_bayes.task.definition import SYSTEM, Example, Parameter, Question, Task

PARAMETER = Parameter({SYSTEM: "Use {braces} and \\n as text."})


class Table:
    """Gives each text a fixed probability."""

    def __init__(self, **probabilities):
        self.probabilities = probabilities
        self.requests = []

    async def score(self, requests):
        self.requests += requests
        return [self._score(request.text.strip().replace(" ", "_")) for request in requests]

    def _score(self, text):
        if text not in self.probabilities:
            return ModelRefused("too long")
        logprob = math.log(self.probabilities[text]) if self.probabilities[text] else LOG_ZERO
        return Scored(tokens=(1,), logprobs=(logprob,), context_tokens=1)


def example(*targets, row=1):
    return Example(row, Question("Which?", context="A passage."), targets)


async def test_direct_is_normalised_over_the_choices():
    likelihood = Direct(Task("choice", ("x", "y", "z")), Table(x=0.1, y=0.3, z=0))

    scores = await likelihood(Key(), PARAMETER, [example("x"), example("x", "y"), example("z")])

    assert scores == pytest.approx([math.log(0.25), 0, LOG_ZERO], abs=1e-3, rel=1e-3)
    assert max(scores) <= 0


async def test_with_an_epsilon_no_row_can_outweigh_the_others():
    likelihood = Direct(Task("choice", tuple("wxyz")), Table(w=0, x=0.01, y=0.09, z=0), epsilon=0.1)

    scores = await likelihood(Key(), PARAMETER, [example("x"), example("x", "y"), example("z")])

    # Four choices are two bits, so odds of one to nine count as one to three.
    assert scores == pytest.approx([math.log(0.3), math.log(0.9), math.log(0.1)])


async def test_with_an_epsilon_a_text_is_graded_by_its_best_target_per_token():
    class Words(Table):
        def _score(self, text):
            halves = super()._score(text).logprob / 2
            return Scored(tokens=(1, 2), logprobs=(halves, halves), context_tokens=1)

    likelihood = Direct(Task(), Words(New_York=0.25, Big_Apple=0.04), epsilon=0.1)

    assert await likelihood(Key(), PARAMETER, [example("Big Apple", "New York")]) == [
        pytest.approx(math.log(0.5))
    ]


async def test_verbatim_charges_a_prompt_for_replies_that_are_no_choice():
    likelihood = Direct(Task("choice", ("x", "y")), Table(x=0.1, y=0.3), normalise=False)

    scores = await likelihood(Key(), PARAMETER, [example("x"), example("x", "y")])

    assert scores == pytest.approx([math.log(0.1), math.log(0.4)])


@pytest.mark.parametrize(("choices", "stop"), [(("good", "bad"), None), (("good", "good enough"), "turn")])
async def test_choices_are_ended_only_when_one_begins_another(choices, stop):
    surrogate = Table(good=0.2, bad=0.1, good_enough=0.1)

    await Direct(Task("choice", choices), surrogate)(Key(), PARAMETER, [example("good")])

    assert {request.stop for request in surrogate.requests} == {stop}


async def test_free_text_adds_its_accepted_targets_each_with_its_end():
    surrogate = Table(Paris=0.2, in_Paris=0.05, Rome=0.5)

    scores = await Direct(Task(), surrogate)(
        Key(), PARAMETER, [example("Paris", "in Paris"), example("Rome")]
    )

    assert scores == pytest.approx([math.log(0.25), math.log(0.5)])
    system, user = surrogate.requests[0].messages
    assert (surrogate.requests[0].stop, surrogate.requests[0].prefill) == ("turn", "Answer:")
    assert system.content.startswith(PARAMETER.prompts[SYSTEM])
    assert user.content == "A passage.\n\nWhich?"


async def test_reasoned_keeps_the_reasoning_and_swaps_the_right_answer_in():
    surrogate, task = Table(Paris=0.2), Task()
    system = ChatSystem(task, Says(Completion("It is in France.\n**Answer:** Lyon")))

    assert await Reasoned(Direct(task, surrogate), system)(Key(), PARAMETER, [example("Paris")]) == [
        math.log(0.2)
    ]
    assert surrogate.requests[0].prefill == "It is in France.\nAnswer:"


@pytest.mark.parametrize(
    ("reply", "likelihood"),
    [("Answer: the Eiffel Tower", 0.9), ("Answer: Louvre", 0.1), ("Answer: Eiffel Bridge", 0.5), ("", 0.1)],
)
async def test_graded_runs_from_epsilon_to_its_complement(reply, likelihood):
    graded = Graded(Task(), ChatSystem(Task(), Says(Completion(reply))), epsilon=0.1)

    assert await graded(Key(), PARAMETER, [example("Eiffel Tower")]) == pytest.approx([math.log(likelihood)])


async def test_a_refusal_names_its_row():
    with pytest.raises(ModelRefused, match="row 7: too long"):
        await Direct(Task(), Table(a=0.1))(
            Key(), PARAMETER, [example("a"), example("b", "a", row=7), example("a")]
        )
