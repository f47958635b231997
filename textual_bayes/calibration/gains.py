"""What a learned decider gains, measured by choosing and fitting it again without each fifth of its rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.committee import Panel
from textual_bayes.calibration.decider import (
    Calibration,
    CommitteeSummary,
    Conditions,
    Gains,
    Performance,
    score_fields,
)
from textual_bayes.calibration.field_ballots import field_options, standings
from textual_bayes.calibration.fields import with_fields
from textual_bayes.calibration.fitting import calibrate, uncalibrated
from textual_bayes.calibration.hearing import Heard
from textual_bayes.calibration.learning import Learning
from textual_bayes.calibration.readout import Fitted, Floats, fit_read_out
from textual_bayes.common.text import shorten
from textual_bayes.ensemble.polling import Rule
from textual_bayes.ensemble.voting import winners
from textual_bayes.task.answers.choice import Scale
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Example, Task

FOLDS = 5
LEAST_GAIN = 0.02
"""The log loss that the language model must save the classifier, to have added anything."""
MOST_UNREAD = 0.1
FEWEST_MISSED = 3
"""The rows that a label must have, for it to be news that it is never predicted."""


def check(learning: Learning, task: Task, rule: Rule) -> tuple[Calibration, list[Attempt]]:
    """Returns the decider's calibration, which promises nothing yet, and the attempts that it rests on."""
    probabilities, answers = _cross_validate(learning)
    _, _, calls = learning.committee.consult(learning.panel.ballots)  # The folds' committees are not served.
    by_row = (np.split(each, len(learning.rows)) for each in (probabilities, answers))
    attempts = [
        _attempt(task, example, heard, own, places)
        for (example, heard), own, places in zip(learning.rows, *by_row, strict=True)
    ]
    examples, decider = [example for example, _ in learning.rows], learning.decider
    served, plain = (
        [bool(each.correct) for each in attempts],
        [bool(heard[0].correct) for _, heard in learning.rows],
    )
    alone, adds_nothing = None, False
    if task.choices:
        right, classifier = learning.panel.right, _classifier_alone(learning.panel)
        guesses = zip(classifier.probabilities.argmax(1), examples, strict=True)
        marks = [task.answer_type.is_correct(task.choices[place], each.targets) for place, each in guesses]
        alone = _performance(task, examples, marks)
        loss = -np.log((probabilities * right).sum(1) + 1e-12).mean()
        adds_nothing = loss > classifier.losses.mean() - LEAST_GAIN and fmean(served) <= alone.accuracy + 0.01
    margin = 1.96 * float(np.std(np.subtract(served, plain, dtype=float))) / math.sqrt(len(served))
    gains = Gains(
        len(served), _performance(task, examples, served), _performance(task, examples, plain), alone, margin
    )
    committee = CommitteeSummary(
        members=len(decider.members),
        calls=round(float(calls.mean()), 2),
        demonstrations=len({example.row for member in decider.members for example in member.demonstrations}),
        log_probabilities=decider.signal == "probabilities",
        embedding=decider.classifier.embedding.model if decider.classifier.embedding else None,
    )
    warnings = tuple(_warnings(learning, task, attempts, adds_nothing))
    like = replace(uncalibrated(0, rule, None), committee=committee, gains=gains, warnings=warnings)
    return with_fields(calibrate(attempts, rule, like=like), attempts), attempts


def _cross_validate(learning: Learning) -> tuple[Floats, NDArray[np.int64]]:
    panel, everyone = learning.panel, range(len(learning.panel.ballots.votes))
    folds = np.arange(len(panel.right)) // panel.fields % FOLDS
    probabilities, answers = np.zeros(panel.right.shape), np.zeros(len(folds), dtype=int)
    for fold in range(FOLDS):
        committee, own = panel.on(folds != fold).choose(learning.goal)[0], folds == fold
        probabilities[own], answers[own], _ = committee.consult(panel.ballots.of(everyone, own))
    return probabilities, answers


def _classifier_alone(panel: Panel) -> Fitted:
    silent = panel.ballots.of([0])
    return fit_read_out(replace(silent, votes=np.zeros_like(silent.votes), signal="votes"), panel.right)


def _attempt(
    task: Task, example: Example, heard: Sequence[Heard], probabilities: Floats, places: NDArray[np.int64]
) -> Attempt:
    """Returns a row's attempt, from the probabilities and the answer's place in each of its ballots."""
    if (places < 0).all():
        return Attempt(correct=False, learned_score=0.0).with_graded_fields(task.answer_type, example.targets)
    given = [each.answer for each in heard]
    if isinstance(task.answer_type, Structured):
        attempt = _by_field(task.answer_type, example, given, probabilities, places)
    else:
        attempt = _whole(task, example, heard, probabilities[0], places[0])
    setups = tuple(dict.fromkeys(setup for each in heard for setup in each.setups))
    return replace(
        attempt,
        agreement=given.count(attempt.answer) / len(given) if attempt.answer else 0.0,
        answers=tuple(given),
        model=heard[0].model,
        conditions=Conditions(setups, bool(example.question.context)),
    )


def _whole(
    task: Task, example: Example, heard: Sequence[Heard], probabilities: Floats, place: int
) -> Attempt:
    given, answer_type = [each.answer for each in heard], task.answer_type
    answer = (task.choices or list(dict.fromkeys(filter(None, given))))[place]
    near = (
        list(map(task.choices.index, answer_type.near(answer))) if isinstance(answer_type, Scale) else [place]
    )
    return Attempt(
        answer=answer,
        correct=answer_type.is_correct(answer, example.targets)
        if task.choices
        else heard[given.index(answer)].correct,
        learned_score=float(probabilities[near].sum()),
        chances=dict(zip(task.choices, probabilities.tolist(), strict=False)),
        withheld=answer_type.is_unanswerable(answer),
    )


def _by_field(
    answer_type: Structured,
    example: Example,
    given: Sequence[str | None],
    probabilities: Floats,
    places: NDArray[np.int64],
) -> Attempt:
    weighed = standings(answer_type, field_options(answer_type, given), probabilities, places >= 0)
    answer = answer_type.compose({name: cell.value for name, cell in winners(weighed).items()})
    fields = score_fields(answer_type, weighed, answer)
    return Attempt(
        answer=answer,
        correct=answer_type.is_correct(answer, example.targets),
        learned_score=math.prod(each.score for each in fields.values()),
        fields=fields,
    ).with_graded_fields(answer_type, example.targets)


def _performance(task: Task, examples: Sequence[Example], correct: Sequence[bool]) -> Performance:
    by_label = defaultdict(list)
    for example, is_right in zip(examples, correct, strict=True):
        by_label[example.targets[0] if task.choices else ""].append(is_right)
    recall = {choice: fmean(by_label[choice]) for choice in task.choices if choice in by_label}
    return Performance(fmean(correct), recall)


def _warnings(
    learning: Learning, task: Task, attempts: Sequence[Attempt], adds_nothing: bool
) -> Iterator[str]:
    labels, predicted = (
        Counter(example.targets[:1] for example, _ in learning.rows),
        {each.answer for each in attempts},
    )
    if missed := [
        each for each in task.choices if labels[(each,)] >= FEWEST_MISSED and each not in predicted
    ]:
        yield (
            f"never predicted: {shorten(', '.join(map(repr, missed)), 300)}. "
            "Label more such rows, or set calibration.max_miss to abstain on them"
        )
    if (unread := sum(each.answer is None for each in attempts)) > MOST_UNREAD * len(attempts):
        yield (
            f"no reply could be read for {unread:,} of {len(attempts):,} rows, and such inputs get no "
            "answer. Check the answer format that the prompt asks for, and max_output_tokens"
        )
    if adds_nothing:
        yield "the language model adds nothing: a classifier of the inputs alone does as well"
    if learning.is_cut_short:
        yield "the budget cut the search for a committee short"
