import json
import random

import pytest
from pydantic_core import to_jsonable_python

from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.diagnostics import History, diagnose
from textual_bayes.sampler.state import Record, Trial
from textual_bayes.task.definition import Example, Question


def diagnose_chains(*chains, trials=(), examples=(), text="prompt {}", plateaus=None):
    """Each chain is a list of numbers, which stand for its prompt, its log-likelihood and its length."""
    history = History(Schedule(0, len(chains[0])), examples)
    for chain, values in enumerate(chains):
        for step, value in enumerate(values, start=1):
            outcome = "accepted" if step > 1 and value != values[step - 2] else "rejected"
            seen = trials if (chain, step) == (0, 1) else ()
            record = Record(move="regrow", name="system", proposal="", outcome=outcome, trials=seen)
            history.add(
                chain,
                step,
                {"system": text.format(value)},
                plateaus[chain] if plateaus else -value,
                value,
                record,
            )
    diagnostics = diagnose(history, relies_on_surrogate=bool(trials))
    json.dumps(to_jsonable_python(diagnostics), allow_nan=False)
    return diagnostics


def independent(seed, count=200, offset=0):
    rng = random.Random(seed)
    return [offset + rng.randrange(30) for _ in range(count)]


@pytest.mark.parametrize("chains", [1, 4])
def test_independent_draws_have_converged(chains):
    diagnostics = diagnose_chains(*map(independent, range(chains)))

    assert (diagnostics.verdict, diagnostics.distinct_prompts) == ("converged", 30)
    assert diagnostics.r_hat["log_likelihood"] == pytest.approx(1, abs=0.03)
    assert diagnostics.ess["length"] == pytest.approx(200 * chains, rel=0.3)
    assert {check.status for check in diagnostics.checks} == {"ok"}


def test_chains_in_different_places_have_not():
    diagnostics = diagnose_chains(independent(0), independent(1, offset=40))

    assert diagnostics.verdict == "unconverged"
    assert diagnostics.r_hat["log_likelihood"] > 1.5


@pytest.mark.parametrize(("second", "r_hat"), [(3, None), (4, 100)], ids=["together", "apart"])
def test_chains_that_reject_everything_are_stuck_not_perfect(second, r_hat):
    diagnostics = diagnose_chains([3] * 50, [second] * 50)

    assert diagnostics.verdict == "stuck"
    assert diagnostics.ess == {"log_likelihood": None, "length": None}
    assert diagnostics.r_hat == {"log_likelihood": r_hat, "length": r_hat}
    assert (diagnostics.acceptance["regrow"].proposed, diagnostics.acceptance["regrow"].rate) == (100, 0)


@pytest.mark.parametrize("outcome", ["unchanged", "accepted"], ids=["the same ids", "other ids"])
def test_a_chain_that_proposes_only_what_it_holds_is_not_told_to_run_longer(outcome):
    history = History(Schedule(1, 20), ())
    for step in range(1, 22):
        record = Record(move="regrow", name="system", proposal="Same.", outcome=outcome)
        history.add(0, step, {"system": "Same."}, -1, 2, record)

    diagnostics = diagnose(history, relies_on_surrogate=False)

    assert diagnostics.verdict == "stuck"
    assert "propose the prompts that they already hold" in diagnostics.summary
    assert "lower beta" not in diagnostics.summary.lower()


def test_chains_on_different_plateaus_have_not_converged():
    diagnostics = diagnose_chains(independent(0), independent(1), plateaus=[-5, -25])

    assert (diagnostics.verdict, diagnostics.r_hat["log_likelihood"]) == ("unconverged", 100)


def test_a_likelihood_that_tells_no_prompts_apart_is_named():
    examples = [Example(1, Question("q"), ("yes",))]

    flat = diagnose_chains(independent(0), independent(1), examples=examples, plateaus=[-5, -5])

    assert "the examples taught nothing" in flat.summary


def test_the_ess_is_at_most_the_states_visited():
    assert diagnose_chains([1] * 7 + [2], [5] * 8, [9] * 4 + [8] * 4).ess["length"] <= 5


def test_one_frozen_chain_is_named():
    assert "1 of 2 chains never moved" in diagnose_chains(independent(0), [15] * 200).summary


def test_a_short_run_gets_no_estimates():
    diagnostics = diagnose_chains([1, 2, 3], [3, 1, 2])

    assert (diagnostics.verdict, diagnostics.ess["length"]) == ("too_short", None)


@pytest.mark.parametrize(
    ("right", "wrong", "auc", "status"),
    [
        ([-1] * 5, [-2] * 4 + [0], 0.8, "ok"),
        ([-1] * 5, [-1] * 5, 0.5, "warning"),
        ([-1] * 9, [-2], None, "unknown"),
    ],
)
def test_the_surrogate_is_compared_with_real_correctness(right, wrong, auc, status):
    trials = [Trial(score, True) for score in right] + [Trial(score, False) for score in wrong]

    diagnostics = diagnose_chains(independent(0), trials=trials)

    assert (diagnostics.surrogate_auc, diagnostics.checks[-1].status) == (auc, status)


@pytest.mark.parametrize(
    ("quoted", "prompt"),
    [
        ("The soup was cold and the waiter rude.", 'If "the soup was cold and the waiter", say {}'),
        ("Terrible battery, never again", "Terrible battery, never again: {}"),
        ("汤是凉的，服务员很粗鲁。", "如果汤是凉的，服务员很粗鲁，回答{}"),
    ],
)
def test_a_prompt_that_quotes_a_training_example_is_flagged(quoted, prompt):
    inputs = ["Nothing alike at all, in any way.", quoted, "never again"]
    examples = [Example(row, Question(text), ("x",)) for row, text in enumerate(inputs, start=1)]

    assert diagnose_chains([1, 2], examples=examples, text=prompt).quoted_rows == [2]
