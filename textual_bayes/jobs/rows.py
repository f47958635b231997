"""Which rows may calibrate (those that shaped nothing, each question once), and what follow-ups share."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from textual_bayes.calibration.decider import FEWEST_ROWS, miss_shortfalls, rows_needed, shortfall
from textual_bayes.common.seeds import Key
from textual_bayes.common.validation import parse
from textual_bayes.factuality.conformal import answers_needed, claims_shortfall
from textual_bayes.models.budgets import Budget
from textual_bayes.schemas.config import JobConfig
from textual_bayes.schemas.examples import QuestionSpec
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.answers.base import normalise
from textual_bayes.task.definition import Example, Role

LEARNING_ROLES: tuple[Role, ...] = ("shown", "scored", "fit")
"""The roles of the rows that shape a job, and so can never certify it."""


def fewest_rows(config: JobConfig) -> int:
    """Returns the fewest calibration rows that are worth asking. Fewer would cost money and give nothing."""
    return answers_needed(config.calibration.alpha) if config.is_long else FEWEST_ROWS


def lacking(config: JobConfig, rows: Sequence[Example]) -> str | None:
    """Returns a message that says what so few calibration rows cannot give, or None if they are enough."""
    options = config.calibration
    if config.is_long:
        return claims_shortfall(len(rows), options.alpha)
    holders = Counter(label for example in rows for label in example.targets)
    lacks = [shortfall(len(rows), options.bound), *miss_shortfalls(holders, options.promises)]
    return "; ".join(filter(None, lacks)) or None


def lacking_in_fit(config: JobConfig, examples: Sequence[Example]) -> str | None:
    """Returns a message that says why a job's examples leave too few calibration rows, or None."""
    held_out = with_role(examples, "certify")
    if config.is_scored and not (held_out or config.is_learned):
        return none_set_aside(config, examples)
    if (lacks := lacking(config, held_out)) and len(held_out) < (total := count_questions(examples)):
        return f"{lacks}; the job learns from the rest of its {total:,} examples"
    return lacks


def none_set_aside(config: JobConfig, examples: Sequence[Example]) -> str:
    """Returns a message that says why a job has no calibration rows."""
    if (total := count_questions(examples)) < (needed := 2 * fewest_rows(config)):
        cause = f"A job needs {needed:,} different examples to be calibrated, and this one has {total:,}"
    else:
        cause = "The job's calibration.fraction sets no rows aside"
    bound = config.calibration.bound
    return (
        f"{cause}; a bound of {bound} needs {rows_needed(bound):,} set aside to test it" if bound else cause
    )


def unseen(rows: Sequence[Example], seen: Sequence[Example]) -> list[Example]:
    """Returns the rows whose question is not in `seen`, each once, as a repeat is no new evidence."""
    known, copies = set(map(question_key, seen)), defaultdict(list)
    for example in rows:
        if (question := question_key(example)) not in known:
            copies[question].append(example)
    return [commonest(own) for own in copies.values()]


def commonest(copies: Sequence[Example], seed: int = 0) -> Example:
    """Returns a copy that has the commonest label. A tie goes by chance, and never by the file's order."""
    if len(copies) == 1:
        return copies[0]
    counts, key = Counter(each.targets for each in copies), Key((seed, question_key(copies[0])))
    return max(copies, key=lambda each: (counts[each.targets], key.fold(*each.targets).seed))


def count_questions(rows: Sequence[Example | QuestionSpec]) -> int:
    return len(set(map(question_key, rows)))


def count_seen(rows: Sequence[Example], seen: Sequence[Example]) -> int:
    known = set(map(question_key, seen))
    return sum(question_key(example) in known for example in rows)


def question_key(example: Example | QuestionSpec) -> str:
    return normalise(example.question.text)


def with_role(examples: Sequence[Example], *roles: Role) -> list[Example]:
    return [example for example in examples if example.role in roles]


def current_rows(job: StoredJob, storage: Storage) -> list[Example]:
    """Returns the job's rows, in the roles that they have for the calibration that it serves.

    A learned job's recalibration has its own copy of them all. Any other has only its calibration rows.
    """
    own = storage.jobs.examples(job.id)
    later = storage.calibrations.examples(job.calibration_id) if job.calibration_id else []
    if not later or with_role(later, *LEARNING_ROLES):
        return later or own
    return after(with_role(own, *LEARNING_ROLES), later)


def after(first: Sequence[Example], second: Sequence[Example]) -> list[Example]:
    """Returns both lists of rows as one. The second is numbered on from the first, if their numbers clash."""
    taken = {example.row for example in first}
    shift = 0 if taken.isdisjoint(example.row for example in second) else max(taken)
    return [*first, *(replace(example, row=example.row + shift) for example in second)]


def follow_up_config(job: StoredJob, budget: Budget, target: dict[str, Any], **changes: Any) -> JobConfig:
    """Returns a follow-up's config. `target` overrides the calibration options that are in force."""
    calibration = job.calibration_options.model_dump() | target
    return parse(
        JobConfig, dict(job.config) | {"name": None, "budget": budget, "calibration": calibration, **changes}
    )


def leak_warnings(job: StoredJob, storage: Storage, left_out: int) -> list[str]:
    """Returns warnings of calibration rows that were left out, or that the chains may have seen."""
    warnings = (
        [f"left out {left_out:,} calibration rows that repeat another, or that the job was fitted on"]
        if left_out
        else []
    )
    if job.config.objective != "prior" and storage.jobs.is_imported(job.id):
        warnings.append(
            "the job was imported without its examples: make sure that these rows were not among them"
        )
    return warnings


def stale_warnings(job: StoredJob) -> list[str]:
    """Returns a warning for a run that tests a job's bound on its old rows, if feedback has belied them."""
    if not job.alarm:
        return []
    return [
        "the job's bound looks broken on its traffic, and this tests it only on the old rows, "
        "which cannot show that: recalibrate on feedback or on new rows instead"
    ]
