"""Learning a cascade from the fit rows: how to read the fallback model, and which inputs to hand it.

The fallback's read-out also sees the first model's verdict. So it knows that an input was hard, and two
models that agree count for more than one. The certify rows then test the cascade as a whole, in `bound.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.bound import Outcomes, expected_coverage, plan_search
from textual_bayes.calibration.committee import Goal
from textual_bayes.calibration.decider import Calibration, Cascade
from textual_bayes.calibration.fitting import fallback_curve
from textual_bayes.calibration.gains import check
from textual_bayes.calibration.hearing import Speaker
from textual_bayes.calibration.learned import LearnedDecider, Search, Verdict
from textual_bayes.calibration.learning import USUAL_CALLS, Learner, Learning
from textual_bayes.calibration.tiers import ModelNames, thousandfold, with_tiers
from textual_bayes.models.chat import Usage
from textual_bayes.task.definition import Parameter, Task

HANDOFFS = 20
"""The number of steps in which the first model's share of the inputs is tried."""
COVERAGE_SLACK = 0.035
"""The share of the best coverage that a cascade gives up, to ask the fallback model less often."""
AMPLE_COVERAGE = 0.9
"""From this coverage on, a second call to the fallback model cannot repay its cost."""


class Handoff(NamedTuple):
    score: float
    """The least score from which the first model keeps an input."""
    search: Search | None
    coverage: float
    """The share of the inputs that the cascade is expected to answer, once it is certified."""


@dataclass(frozen=True)
class CascadeLearning:
    """This is what was learned about both models of a cascade."""

    first: Learning
    second: Learning
    handoff: Handoff

    @property
    def decider(self) -> LearnedDecider:
        return replace(self.first.decider, fallback=self.second.decider)

    def check(
        self, first: Calibration, attempts: Sequence[Attempt], task: Task, models: ModelNames
    ) -> tuple[Calibration, list[Attempt]]:
        """Adds the fallback to the first model's cross-validated calibration, and to each of its attempts."""
        seconds = {
            example.row: replace(attempt, answered_by="fallback", model=None)
            for (example, _), attempt in zip(
                self.second.rows, check(self.second, task, first.rule)[1], strict=True
            )
        }
        paired = [
            replace(attempt, fallback=seconds.get(example.row))
            for (example, _), attempt in zip(self.first.rows, attempts, strict=True)
        ]
        if not first.calibrated:
            return first, paired
        cascade = Cascade(self.handoff.score, fallback_curve(paired, self.handoff.score, is_learned=True))
        costs = [(_thousand(self.first), _thousand(self.second))] * len(paired)
        return with_tiers(replace(first, cascade=cascade), paired, models, costs), paired


def learn_cascade(first: Learning, learner: Learner, goal: Goal) -> CascadeLearning:
    """Returns the cascade that puts `learner`'s model behind a learned committee.

    The fallback is the dear model, so it is asked once, unless it only votes and the promises need more.
    """
    learner = replace(learner, verdicts=_verdicts(first, learner.task.choices))
    rows, best = [example for example, _ in first.rows], None
    heard: list[Speaker] = []
    for speaker in islice(_speakers(first.decider.members), min(USUAL_CALLS, goal.most_members)):
        if best and not learner.affords([speaker], rows, (len(heard) + 2) * goal.certify_rows):
            break
        heard.append(speaker)
        second = learner.conclude(heard, rows, first.goal)
        tried = CascadeLearning(
            first, second, choose_handoff(_outcomes(first, goal), _outcomes(second, goal), goal)
        )
        is_used = len(second.committee.members) == len(heard)
        if best and not (is_used and tried.handoff.coverage > best.handoff.coverage * (1 + COVERAGE_SLACK)):
            break
        best = tried
        if learner.signal == "probabilities" or best.handoff.coverage >= AMPLE_COVERAGE:
            break
    assert best is not None
    return best


def _speakers(members: Sequence[Parameter]) -> Iterator[Speaker]:
    distinct = [each for place, each in enumerate(members) if each not in members[:place]]
    return (Speaker(each, turn) for turn in count() for each in distinct)


def _verdicts(learning: Learning, choices: Sequence[str]) -> dict[int, Verdict]:
    """Returns what a committee makes of each of its rows."""
    probabilities, answers, _ = learning.committee.consult(learning.panel.ballots)
    verdicts: dict[int, Verdict] = {}
    for (example, heard), own, place in zip(learning.rows, probabilities.tolist(), answers, strict=True):
        if place < 0:
            verdicts[example.row] = {}
        elif choices:
            verdicts[example.row] = dict(zip(choices, own, strict=True))
        else:
            options = list(dict.fromkeys(filter(None, (each.answer for each in heard))))
            verdicts[example.row] = {options[place]: own[place]}
    return verdicts


def choose_handoff(own: Outcomes, others: Outcomes, goal: Goal) -> Handoff:
    """Returns the handoff that leaves the first model most inputs, at nearly the best coverage.

    By its threshold alone, the first model would spend all of `max_error` and leave none for the hard inputs.
    """
    if not goal.promises:
        return Handoff(0.0, None, 1.0)
    scores, tried = np.unique(own.scores), []
    # Each lies between two of the scores, since other rows will not repeat them exactly.
    between = np.r_[0.0, (scores[1:] + scores[:-1]) / 2, 1.0]
    shares = np.quantile(own.scores, np.arange(HANDOFFS) / HANDOFFS) if len(scores) else scores
    for score in np.unique(np.r_[between[np.searchsorted(scores, shares)], 1.0]).tolist():
        outcomes = own.before(others, score)
        tried.append((score, outcomes, expected_coverage(outcomes, goal.promises, goal.certify_rows)))
    least = (1 - COVERAGE_SLACK) * max(coverage for _, _, coverage in tried)
    score, outcomes, coverage = next(each for each in tried if each[2] >= least)
    return Handoff(score, plan_search(outcomes, goal.promises, goal.certify_rows)[0], coverage)


def _outcomes(learning: Learning, goal: Goal) -> Outcomes:
    outcomes = learning.panel.outcomes(learning.committee, goal)
    return replace(outcomes, places=[learning.rows[place][0].row for place in outcomes.places])


def _thousand(learning: Learning) -> Usage:
    """Returns what a committee uses for a thousand inputs, at the mean cost of its members' replies."""
    members, calls = set(learning.committee.members), learning.committee.consult(learning.panel.ballots)[2]
    replies = [heard[member].usage for _, heard in learning.rows for member in members]
    used = thousandfold(sum(replies, Usage()), len(replies) / calls.mean())
    return replace(used, calls=max(used.calls, round(1000 * calls.mean())))
