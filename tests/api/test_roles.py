"""Which rows are shown, scored, fitted and kept to certify."""

import re
from collections import Counter

import pytest

from tests.support.helpdesk import job, tickets
from textual_bayes.jobs.fit.defaults import with_defaults
from textual_bayes.jobs.roles import assign_roles, role_warnings
from textual_bayes.jobs.rows import lacking_in_fit
from textual_bayes.schemas.examples import to_examples
from textual_bayes.schemas.jobs import JobSpec


def assigned(**fields):
    spec = JobSpec(**job(**fields))
    config = with_defaults(spec)
    examples = to_examples(spec.examples, config.task)
    roles = assign_roles(config, examples, is_default_split=spec.calibration.fraction is None)
    return roles, list(role_warnings(config, examples))


@pytest.mark.parametrize(
    ("rows", "calibration", "counts"),
    [
        (39, {}, {"scored": 39}),
        (40, {}, {"shown": 8, "scored": 12, "fit": 20}),
        (200, {}, {"shown": 25, "scored": 24, "fit": 151}),
        (200, {"fraction": 0}, {"scored": 200}),
        (200, {"max_error": 0.1}, {"shown": 12, "scored": 24, "fit": 64, "certify": 100}),
        (200, {"max_error": 0.02}, {"shown": 8, "scored": 24, "fit": 8, "certify": 160}),
        (5000, {"max_error": 0.1}, {"shown": 48, "scored": 24, "fit": 3928, "certify": 1000}),
        (5000, {"max_error": 0.002}, {"shown": 48, "scored": 24, "fit": 1934, "certify": 2994}),
    ],
)
def test_how_many_rows_have_each_role(rows, calibration, counts):
    examples, _ = assigned(rows=rows, calibration=calibration)

    assert Counter(example.role for example in examples) == counts


@pytest.mark.parametrize(
    ("examples", "calibration", "counts"),
    [
        (tickets(5000), {}, {"scored": 50, "certify": 1000}),
        (tickets(60) * 50, {}, {"scored": 30, "certify": 30}),
        (tickets(500), {"fraction": 0.2}, {"scored": 400, "certify": 100}),
    ],
    ids=["many", "copies", "told"],
)
def test_a_plain_vote_s_chains_get_a_few_dozen_rows_unless_told_otherwise(examples, calibration, counts):
    roles, _ = assigned(examples=examples, calibration=calibration, decider="agreement")

    assert Counter(example.role for example in roles) == counts


@pytest.mark.parametrize(
    ("rows", "fields", "certify"),
    [
        (39, {"calibration": {"max_error": 0.1}}, 39),
        (40, {"calibration": {"max_error": 0.1}}, 40),
        (57, {"calibration": {"max_error": 0.1}}, 57),
        (58, {"calibration": {"max_error": 0.1}}, 29),
        (5000, {"decider": "agreement"}, 1000),
        (5000, {"calibration": {"fraction": 0}}, 1000),
    ],
)
def test_a_prompt_alone_has_the_rows_for_its_bound_but_pays_for_no_more_than_it_needs(rows, fields, certify):
    examples, _ = assigned(rows=rows, prompt="Route the ticket.", constraints=None, **fields)

    assert sum(example.role == "certify" for example in examples) == certify


@pytest.mark.parametrize(
    ("rows", "calibration", "message"),
    [
        (20, {}, "A job needs 40 different examples to be calibrated, and this one has 20$"),
        (39, {"max_error": 0.1}, "this one has 39; a bound of 10% error .* needs 29 set aside"),
        (100, {"fraction": 0}, "calibration.fraction sets no rows aside$"),
        (45, {"max_error": 0.1}, "22 calibration rows .* needs 29 .* the rest of its 45 examples"),
    ],
)
def test_a_shortfall_is_told_in_terms_of_the_examples_that_were_given(rows, calibration, message):
    examples, _ = assigned(rows=rows, calibration=calibration)
    config = with_defaults(JobSpec(**job(rows=rows, calibration=calibration)))

    assert re.search(message, lacking_in_fit(config, examples))


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_label_reaches_every_role(seed):
    rows = [row for number, row in enumerate(tickets(500)) if row["target"] != "fraud" or number % 5 == 0]

    examples, _ = assigned(examples=rows, calibration={"max_error": 0.1}, sampler={"seed": seed})

    rare = Counter(example.role for example in examples if example.targets == ("fraud",))
    assert rare.keys() == {"shown", "scored", "fit", "certify"}
    assert rare["certify"] == 7


def test_conflicting_labels_are_reported_and_their_order_changes_nothing():
    rows = [*tickets(60), *(row | {"target": "fraud"} for row in tickets(4, first=1)), *tickets(1, first=1)]

    (forwards, warnings), (backwards, _) = assigned(examples=rows), assigned(examples=rows[::-1])

    def outcome(examples):
        return {example.question.input: (example.targets, example.role) for example in examples}

    assert len(forwards) == 60
    assert outcome(forwards) == outcome(backwards)
    assert outcome(forwards)["Ticket 1 is about something."][0] == ("shipping",)
    assert warnings == ["3 questions have conflicting labels, such as rows 2 and 61 and 65"]


@pytest.mark.parametrize("decider", ["learned", "agreement"])
def test_a_row_that_the_users_prompt_quotes_is_only_shown(decider):
    prompt = 'Route tickets. For example, "ticket 17 is about  SOMETHING" goes to shipping.'

    examples, warnings = assigned(
        prompt=prompt, decider=decider, demonstrations=0, calibration={"max_error": 0.2}
    )

    assert examples[17].role == "shown"
    assert warnings == ["the prompt quotes 1 rows, such as row 18, so those are not tested on"]


def test_a_row_is_quoted_only_with_its_context():
    rows = [
        {"input": "Which team is it for?", "context": row["input"], "target": row["target"]}
        for row in tickets(60)
    ]

    _, warnings = assigned(
        examples=rows, prompt="Which team is it for? Ticket 3 is about something. Billing."
    )

    assert warnings == ["the prompt quotes 1 rows, such as row 4, so those are not tested on"]


def test_the_prior_objective_can_certify_a_learned_decider():
    examples, _ = assigned(objective="prior", calibration={"max_miss": {"fraud": 0.3}})

    assert Counter(example.role for example in examples).keys() == {"shown", "fit", "certify"}
