"""Which labels look wrong, judged by fits that did not see them.

For choices, a label is taken to be the true choice, except that some share of the labels has been replaced
at random. That share is fitted together with how far to trust the committee and
the classifier, so a clean file has few suspects however often the job is wrong about it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from textual_bayes.calibration.attempts import Attempt, CheckedRow
from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.calibration.learning import Learner, Learning
from textual_bayes.calibration.readout import Flags, Floats
from textual_bayes.task.definition import Example, Task

USUAL_NOISE = 0.03
"""The share of wrong labels that is expected before the rows are seen."""
NOISE_ROWS = 50
"""The number of rows that this expectation weighs as."""
MOST_NOISE = 0.3
LEAST_AGREEMENT = 0.3
"""Unless the model and the classifier agree this well, one of them is too weak to be a witness."""
USUAL_WEIGHTS = (1.0, 0.0, 1.0, 0.5)
"""The prior weights of the decider's log-probability and the classifier's output where the committee was
asked, and of the classifier's output and the log of the choice's share where it was not."""
WEIGHT_VARIANCE = 4.0


def check_rows(learner: Learner, learning: Learning, attempts: Sequence[Attempt]) -> tuple[CheckedRow, ...]:
    """Returns a check of each row that was learned from, given the attempts that cross-validation made."""
    by_row = {example.row: attempt for (example, _), attempt in zip(learning.rows, attempts, strict=True)}
    # Of a cascade's two models, the stronger judges the labels.
    judging = {
        row: own.fallback if own.fallback and own.fallback.answer else own for row, own in by_row.items()
    }
    if learner.task.choices:
        outputs = learner.held_out_outputs
        taught = [example for example in learner.examples if example.row in outputs]
        checks = _of_choices(learner.task, taught, judging, outputs)
    else:
        checks = [_of_open_answer(row, attempt) for row, attempt in judging.items()]
    return tuple(replace(each, attempt=_slimmed(by_row.get(each.row))) for each in checks)


def _of_choices(
    task: Task, examples: Sequence[Example], attempts: Mapping[int, Attempt], outputs: Mapping[int, Floats]
) -> list[CheckedRow]:
    choices, is_correct = task.choices, task.answer_type.is_correct
    accepted = {
        targets: [is_correct(choice, targets) for choice in choices]
        for targets in {example.targets for example in examples}
    }
    right = np.array([accepted[example.targets] for example in examples])
    evidence, shares = np.zeros((*right.shape, len(USUAL_WEIGHTS))), np.log(right.sum(0) + 1)
    for place, example in enumerate(examples):
        if chances := example.row in attempts and attempts[example.row].chances:
            decided = np.log([chances[choice] + 1e-6 for choice in choices])
            evidence[place, :, :2] = np.column_stack([decided, outputs[example.row]])
        else:
            evidence[place, :, 2:] = np.column_stack([outputs[example.row], shares])
    witnesses = [
        (choices.index(said), int(outputs[example.row].argmax()), choices.index(example.targets[0]))
        for example in examples
        if example.row in attempts and (said := _commonest(attempts[example.row].answers))
    ]
    others = true_choices(evidence, right, expected_noise(witnesses, len(choices))) * ~right
    return [
        CheckedRow(example.row, suspicion=round(float(own.sum()), 4), suggestion=choices[own.argmax()])
        for example, own in zip(examples, others, strict=True)
    ]


def _commonest(answers: Sequence[str | None]) -> str | None:
    return max(filter(None, answers), key=answers.count, default=None)


def expected_noise(witnesses: Sequence[tuple[int, int, int]], choices: int) -> float:
    """Returns the share of wrong labels that the model's, the classifier's and the label's choices suggest.

    Where a job is equally sure of every row, the labels alone cannot tell its mistakes from theirs. But if
    three witnesses err independently, each pair's agreement is the product of their reliabilities.
    """
    if len(witnesses) < FEWEST_ROWS:
        return USUAL_NOISE
    model, classifier, label = np.eye(choices)[np.array(witnesses).T]
    between = _agreement(model, classifier)
    if between < LEAST_AGREEMENT:
        return USUAL_NOISE
    reliability = np.sqrt(_agreement(model, label) * _agreement(classifier, label) / between)
    return float(np.clip((1 - reliability) * (1 - 1 / choices), USUAL_NOISE, MOST_NOISE))


def _agreement(first: Floats, second: Floats) -> float:
    """Returns Cohen's kappa for two witnesses' one-hot choices, or 0 if that is negative."""
    chance = first.mean(0) @ second.mean(0)
    return float(max(0, (first * second).sum(1).mean() - chance) / max(1 - chance, 1e-9))


def true_choices(evidence: Floats, right: Flags, expected: float = USUAL_NOISE) -> Floats:
    """Returns each row's probability of truly being each choice, given its evidence and its label.

    The evidence is by row, choice and term. `USUAL_WEIGHTS` lists the terms.
    """
    means = np.array(USUAL_WEIGHTS)
    replaced = 1 / (~right).sum(1, keepdims=True).clip(1)

    def joint(theta: Floats) -> Floats:
        chances: Floats = softmax(evidence @ theta[1:], axis=1)
        chances *= np.where(right, 1 - theta[0], theta[0] * replaced)
        return chances

    def loss(theta: Floats) -> float:
        noise, drift = theta[0], theta[1:] - means
        prior = NOISE_ROWS * (expected * np.log(noise) + (1 - expected) * np.log1p(-noise))
        return float(drift @ drift / WEIGHT_VARIANCE / 2 - prior - np.log(joint(theta).sum(1)).sum())

    bounds = [(1e-4, MOST_NOISE), *[(0, None)] * len(means)]
    chances = joint(minimize(loss, np.r_[expected, means], method="L-BFGS-B", bounds=bounds).x)
    shares: Floats = chances / chances.sum(1, keepdims=True)
    return shares


def _of_open_answer(row: int, attempt: Attempt) -> CheckedRow:
    """Returns the check of a label that the job may dispute. Only its own confidence can speak against it."""
    if attempt.answer is None or attempt.correct is None:
        return CheckedRow(row)
    if attempt.correct:
        return CheckedRow(row, suspicion=0.0)
    mislabelled, mistaken = USUAL_NOISE * attempt.score, (1 - USUAL_NOISE) * (1 - attempt.score)
    return CheckedRow(row, None, round(mislabelled / (mislabelled + mistaken), 4), attempt.answer)


def _slimmed(attempt: Attempt | None) -> Attempt | None:
    """Returns the attempt without its replies, which the hearing already holds."""
    return attempt and replace(attempt, answers=(), fallback=_slimmed(attempt.fallback))
