import pytest

from tests.support import world
from textual_bayes.jobs.fit.defaults import with_defaults
from textual_bayes.schemas.jobs import JobSpec


@pytest.mark.parametrize(
    ("fields", "moves"),
    [
        ({"models": {}}, {"audition": 1, "regrow": 1}),
        ({}, {"audition": 2, "regrow": 2, "guided": 1}),
        ({"sampler": {"likelihood": "graded"}}, {"regrow": 4, "guided": 1}),
        ({"sampler": {"batch_size": 1}}, {"regrow": 4, "guided": 1}),
    ],
)
def test_auditions_are_a_default_only_where_their_trials_are_free(fields, moves):
    sampler = with_defaults(JobSpec(**world.job() | fields)).sampler

    assert sampler.moves == moves
    assert ("audition" in sampler.warmup_moves) == ("audition" in moves)


@pytest.mark.parametrize(("decider", "is_sent"), [(None, True), ("agreement", False)])
def test_asking_for_a_plain_vote_leaves_the_model_room_to_reason_as_in_version_0_1(decider, is_sent):
    assert with_defaults(JobSpec(**world.job() | {"decider": decider})).structured_output == is_sent
