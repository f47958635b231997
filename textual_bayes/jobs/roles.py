"""The role of each labelled row: shown to the model, scored by the chains, fitted, or kept to certify."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.calibration.learning import MOST_TEACHING_ROWS, TRIAL_ROWS, USUAL_ROWS, in_asking_order
from textual_bayes.common.seeds import Key
from textual_bayes.errors import InvalidInput
from textual_bayes.jobs.rows import (
    after,
    commonest,
    count_questions,
    lacking,
    question_key,
    unseen,
    with_role,
)
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS
from textual_bayes.schemas.config import JobConfig
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.answers.base import words
from textual_bayes.task.definition import Example, Question, Role

SCORED_ROWS = 24
"""The rows that the chains score for a learned decider. More would slow them and make them stick."""
SURROGATE_ROWS = 16
"""The same where the surrogate scores them, as its probabilities are less noisy than grades."""
CHAIN_ROWS = 50
"""The same by default for a plain vote."""
MOST_CHAIN_ROWS = 2 * CHAIN_ROWS
"""Up to this many, the chains keep all that a default split leaves them, copies included."""
SHOWN_ROWS = (12, 48)
"""The fewest and the most rows that are set aside to be shown. In between, it is an eighth of them."""
FEWEST_FIT_ROWS = 32
"""No row is set aside by default if that leaves fewer than this to fit."""
MOST_CERTIFY_ROWS = 1000
"""The most calibration rows by default, unless a promise needs more. Each costs a prediction."""
QUOTED_WORDS = 3
"""A shorter input may be in a prompt by chance."""

_PILOTED = (
    "some certify rows helped to choose the job's format or its number of demonstrations, which weakens the "
    "bound a little: fit the job again with the bound, or bring new rows"
)
_NONE_LEFT = "the bound leaves too few rows to learn a decider from, so this calibration is of a plain vote"


def assign_roles(
    config: JobConfig, examples: Sequence[Example], is_default_split: bool = False
) -> list[Example]:
    """Returns the rows that the job will use, in order, each with its role.

    `is_default_split` says that the job named no fraction, so that its chains need not score all other rows.
    """
    quoted = _quoted(config, examples)
    rest = [example for example in examples if example.row not in quoted]
    assigned = _for_learning(config, rest) if config.is_learned else _for_agreement(config, rest)
    if is_default_split:
        assigned = _with_few_scored(config, assigned)
    assigned += _as("shown", unseen([example for example in examples if example.row in quoted], []))
    shown = sum(example.role == "shown" for example in assigned)
    if shown < (config.demonstrations or 0):
        raise InvalidInput(
            f"demonstrations: {len(examples):,} examples leave only {shown:,} to be shown, "
            "since a row that is shown cannot also be scored or fitted"
        )
    return sorted(assigned, key=lambda example: example.row)


def with_labels(config: JobConfig, examples: Sequence[Example], given: Sequence[Example]) -> list[Example]:
    """Returns a job's rows with the labels that are `given` now, followed by the given rows that are new."""
    labels = {question_key(own[0]): commonest(own, config.sampler.seed).targets for own in _copies(given)}
    known = [
        each if each.role == "shown" else replace(each, targets=labels.get(question_key(each), each.targets))
        for each in examples
    ]
    role: Role = "certify" if config.calibration.promises else "fit"
    return after(known, _as(role, unquoted(config, unseen(given, examples))))


def split_again(
    config: JobConfig, examples: Sequence[Example], job: StoredJob | None = None
) -> tuple[list[Example], list[str]]:
    """Returns a job's rows with enough fit rows set aside to certify its promises, and any warnings."""
    certify, corrections = with_role(examples, "certify"), set(job.corrections or ()) if job else ()
    fit = [each for each in with_role(examples, "fit") if each.row not in corrections]
    if not config.calibration.promises or not lacking(config, certify):
        return list(examples), []
    # The rows on which the pilot made a choice certify only if the promises would otherwise be starved.
    trial = TRIAL_ROWS if config.demonstrations is None or config.prompt else 0
    first = job.plan.asked if job and job.plan else ()
    piloted = {example.row for example in in_asking_order(learning_key(config), examples, first)[:trial]}
    untouched = in_proportion(config, [each for each in fit if each.row not in piloted], "certify")
    wanted = max(
        0, min(certify_rows(config, examples) - len(certify), count_fit_rows(examples) - FEWEST_ROWS)
    )
    chosen, warnings = untouched[:wanted], []
    ample = max(FEWEST_ROWS, 2 * rows_for_promises(config, examples)) - len(certify)
    if len(chosen) < min(wanted, ample) or lacking(config, [*certify, *chosen]):
        chosen = [*untouched, *(each for each in fit if each.row in piloted)][:wanted]
        warnings = [_PILOTED] if piloted and chosen else []
    if lacking(config, [*certify, *chosen]):
        chosen = fit
    taken = {example.row for example in chosen}
    examples = [replace(each, role="certify") if each.row in taken else each for each in examples]
    return examples, warnings if can_be_learned_from(examples) else [*warnings, _NONE_LEFT]


def count_fit_rows(examples: Sequence[Example]) -> int:
    return len(with_role(examples, "scored", "fit"))


def can_be_learned_from(examples: Sequence[Example]) -> bool:
    return count_fit_rows(examples) >= FEWEST_ROWS


def learning_key(config: JobConfig) -> Key:
    return Key((config.sampler.seed, "learn"))


def unquoted(config: JobConfig, examples: Sequence[Example]) -> list[Example]:
    quoted = _quoted(config, examples)
    return [example for example in examples if example.row not in quoted]


def default_fraction(config: JobConfig, examples: Sequence[Example]) -> float:
    """Returns the share of the rows that no chain sees under a learned decider, if the job names none."""
    rows = count_questions(examples)
    if config.calibration.promises:
        return certify_rows(config, examples) / rows
    return max(0.5, 1 - (SCORED_ROWS + max(SHOWN_ROWS[1], 2 * (config.demonstrations or 0))) / rows)


def certify_rows(config: JobConfig, examples: Sequence[Example]) -> int:
    """Returns how many of these examples certify a learned decider by default."""
    return certify_count(count_questions(examples), rows_for_promises(config, examples))


def certify_count(rows: int, needed: int) -> int:
    """Returns half of the rows, or more or fewer where promises that take `needed` rows call for that."""
    return min(max(rows // 2, min(2 * needed, rows - 2 * FEWEST_ROWS)), _most_certify_rows(needed))


def _most_certify_rows(needed: int) -> int:
    return max(MOST_CERTIFY_ROWS, 8 * needed)


def rows_for_promises(config: JobConfig, examples: Sequence[Example]) -> int:
    """Returns the fewest rows like these that can show every promise. A rare label needs many."""
    promises, holders = config.calibration.promises, count_labels(examples)
    needs = [
        math.ceil(bound.fewest_rows * len(examples) / max(1, holders[label]))
        for label, bound in promises.misses.items()
    ]
    return max([promises.bound.fewest_rows if promises.bound else 0, *needs])


def asked_rows(config: JobConfig, examples: Sequence[Example]) -> int:
    """Returns how many rows the candidates for a committee answer."""
    wanted = max(USUAL_ROWS, min(2 * rows_for_promises(config, examples), MOST_TEACHING_ROWS))
    return min(wanted, count_fit_rows(examples))


def count_labels(examples: Sequence[Example]) -> Counter[str]:
    return Counter(label for example in examples for label in example.targets)


def role_warnings(config: JobConfig, examples: Sequence[Example]) -> Iterator[str]:
    """Yields a warning for rows whose labels conflict, and for rows that the user's prompt quotes."""
    conflicts = [own for own in _copies(examples) if len({frozenset(each.targets) for each in own}) > 1]
    if conflicts and not config.is_long:
        rows = " and ".join(str(example.row) for example in conflicts[0][:5])
        yield f"{len(conflicts):,} questions have conflicting labels, such as rows {rows}"
    if quoted := _quoted(config, examples):
        yield f"the prompt quotes {len(quoted):,} rows, such as row {min(quoted)}, so those are not tested on"


def _for_agreement(config: JobConfig, examples: Sequence[Example]) -> list[Example]:
    """Splits the rows between the chains and the calibration. Copies of one question stay on one side."""
    copies, fraction = _copies(examples), config.calibration.fraction or 0
    if not config.is_scored:
        fraction = 1
    # The chains keep at least one question.
    spare = (
        Key((config.sampler.seed, "split")).random().sample(copies, max(0, len(copies) - config.is_scored))
    )
    held_out = round(fraction * len(copies))
    count = min(2 * (config.demonstrations or 0), len(spare))
    shown, certify = spare[len(spare) - count :], spare[: min(held_out, len(spare) - count)]
    taken = {example.row for own in (*shown, *certify) for example in own}
    scored = [example for example in examples if example.row not in taken]
    if config.is_prompt_alone:
        certify = certify[: _most_certify_rows(rows_for_promises(config, examples))]
    return [
        *scored,
        *_as("shown", [commonest(own, config.sampler.seed) for own in shown]),
        *_as("certify", [commonest(own, config.sampler.seed) for own in certify]),
    ]


def _with_few_scored(config: JobConfig, examples: Sequence[Example]) -> list[Example]:
    """Returns the rows without the scored ones that the chains have no use for."""
    scored = with_role(examples, "scored")
    if len(scored) <= MOST_CHAIN_ROWS:
        return list(examples)
    questions = [commonest(own, config.sampler.seed) for own in _copies(scored)]
    kept = in_proportion(config, questions, "scored", every_label_first=True)[:CHAIN_ROWS]
    return [*kept, *(example for example in examples if example.role != "scored")]


def _for_learning(config: JobConfig, examples: Sequence[Example]) -> list[Example]:
    rows = in_proportion(
        config, [commonest(own, config.sampler.seed) for own in _copies(examples)], "certify"
    )
    hidden = round((config.calibration.fraction or 0) * len(rows))
    certify = rows[:hidden] if config.calibration.promises else []
    rest, seen = rows[len(certify) :], max(1, len(rows) - hidden)
    if len(rest) < FEWEST_ROWS:
        raise InvalidInput(
            f"decider: 'learned' needs {FEWEST_ROWS} rows to fit, and only {len(rest)} are left"
        )

    rest = in_proportion(config, rest, "shown", every_label_first=True)
    shown = _shown_rows(config, len(rest), seen)
    others = in_proportion(config, rest[shown:], "scored", every_label_first=True)
    most = SCORED_ROWS if config.sampler.likelihood in ANSWERING_LIKELIHOODS else SURROGATE_ROWS
    scored = min(most, max(1, seen - shown)) if config.is_scored else 0
    return [
        *_as("certify", certify),
        *_as("shown", rest[:shown]),
        *_as("scored", others[:scored]),
        *_as("fit", others[scored:]),
    ]


def _shown_rows(config: JobConfig, rows: int, seen: int) -> int:
    usual = min(max(SHOWN_ROWS[0], rows // 8), SHOWN_ROWS[1], rows - FEWEST_FIT_ROWS, seen // 2)
    if config.demonstrations:
        return min(max(usual, 2 * config.demonstrations), rows - FEWEST_ROWS)
    is_wanted = config.demonstrations is None or config.takes_lessons
    return max(0, usual) if is_wanted else 0


def in_proportion(
    config: JobConfig, examples: Sequence[Example], purpose: str, every_label_first: bool = False
) -> list[Example]:
    """Returns the rows in a random order in which any stretch has its share of each label."""
    key, by_label = Key((config.sampler.seed, purpose)), defaultdict(list)
    is_choice = config.choices and not config.has_fields
    # The order comes from the questions, so that it is the same however the file is sorted.
    for example in sorted(examples, key=lambda each: key.fold(question_key(each)).seed):
        by_label[example.targets[0] if is_choice else ""].append(example)
    places: dict[int, float] = {}
    for label, own in by_label.items():
        offset = key.fold(label).random().random()
        if every_label_first and len(own) >= 4:
            offset /= 1e6
        places |= {example.row: (index + offset) / len(own) for index, example in enumerate(own)}
    return sorted(examples, key=lambda example: places[example.row])


def _copies(examples: Sequence[Example]) -> list[list[Example]]:
    copies: defaultdict[str, list[Example]] = defaultdict(list)
    for example in examples:
        copies[question_key(example)].append(example)
    return list(copies.values())


def _quoted(config: JobConfig, examples: Sequence[Example]) -> set[int]:
    """Returns the rows whose input and context the user's own prompt holds, and perhaps whose label."""
    if not config.prompt or config.is_long:
        return set()
    spoken = words(config.prompt)
    prompt, openings = f" {' '.join(spoken)} ", set(pairwise(spoken))

    def is_quoted(question: Question) -> bool:
        parts = [words(text[: len(prompt)]) for text in (question.input, question.context) if text]
        return sum(map(len, parts)) >= QUOTED_WORDS and all(
            (len(part) < 2 or (part[0], part[1]) in openings) and f" {' '.join(part)} " in prompt
            for part in parts
        )

    return {example.row for example in examples if is_quoted(example.question)}


def _as(role: Role, examples: Sequence[Example]) -> list[Example]:
    return [replace(example, role=role) for example in examples]
