"""A refit's rows: its parent's, each in its old role, and the new ones, of which only some may certify."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from textual_bayes.calibration.learning import in_asking_order
from textual_bayes.common.seeds import Key
from textual_bayes.jobs.roles import (
    MOST_CHAIN_ROWS,
    asked_rows,
    certify_rows,
    in_proportion,
    learning_key,
    rows_for_promises,
    unquoted,
)
from textual_bayes.jobs.rows import LEARNING_ROLES, fewest_rows, lacking, question_key, unseen, with_role
from textual_bayes.schemas.config import JobConfig
from textual_bayes.storage.predictions import Reported
from textual_bayes.task.definition import Example

FEW_PICKED = 0.1
"""Up to this share of some rows, those that were picked do not noticeably change what all of them show."""


@dataclass(frozen=True)
class Rows:
    """These are a refit's rows, by where they come from."""

    inherited: list[Example]
    """The parent's rows, with their new labels."""
    relabelled: list[Example]
    certifying: list[Example]
    teaching: list[Example]
    corrections: int
    """How many of the teaching rows somebody picked."""
    barred: frozenset[int]
    """The numbers of the rows that are no random sample of the traffic, and so must never certify."""
    withheld: int
    """The corrections that were left out, because their questions certify."""

    @property
    def examples(self) -> list[Example]:
        return sorted([*self.inherited, *self.certifying, *self.teaching], key=lambda each: each.row)

    def for_chains(self, config: JobConfig) -> "Rows":
        """Returns the rows with as many teaching ones scored as the chains have room for."""
        room = max(0, MOST_CHAIN_ROWS - len(with_role(self.inherited, "scored")))
        chosen = in_proportion(config, self.teaching, "scored", every_label_first=True)
        scored = {each.row for each in (chosen[:room] if config.calibration.fraction else chosen)}
        teaching = [replace(each, role="scored") if each.row in scored else each for each in self.teaching]
        return replace(self, teaching=teaching)


@dataclass(frozen=True)
class Additions:
    """These are the rows that a refit is given, by how they were chosen."""

    sample: Sequence[Example] = ()
    """The rows of a file that is a random sample, numbered on from the parent's."""
    picked: Sequence[Example] = ()
    """The same for any other file."""
    reported: Sequence[Reported] = ()
    has_drifted: bool = False
    """Whether the parent has an alarm, so that its own rows no longer stand for the traffic."""

    def __bool__(self) -> bool:
        return bool(self.sample or self.picked or self.reported)


def add_rows(config: JobConfig, old: Sequence[Example], new: Additions) -> Rows:
    """Returns the `old` rows with the `new` ones, each in its role."""
    first = max((each.row for each in [*old, *new.sample, *new.picked]), default=0) + 1
    reports = dict(enumerate(reversed(new.reported), start=first))
    feedback = [Example(row, each.question, each.targets) for row, each in reports.items()]
    if new.has_drifted:
        old = [replace(each, role="fit") if each.role == "certify" else each for each in old]
    inherited = list(_with_new_labels(old, new.sample, [*new.picked, *feedback]))
    relabelled = [now for now, before in zip(inherited, old, strict=True) if now != before]

    audited = unquoted(config, [each for each in feedback if reports[each.row].audited])
    picked = unquoted(config, [*new.picked, *(each for each in feedback if not reports[each.row].audited)])
    brought = unquoted(config, unseen(new.sample, [*old, *audited]))
    # An audit comes first, as it is a sample of the very traffic that the bound is for.
    shuffled = Key((config.sampler.seed, "audit")).random().sample(audited, len(audited))
    fair = [*shuffled, *in_proportion(config, brought, "certify")]
    if new.has_drifted:
        wanted = _certify_afresh(config, old, fair)
    else:
        wanted = _certify_target(config, [*old, *fair, *picked]) - len(with_role(old, "certify"))
    drawn = {each.row for each in fair[: max(0, wanted)]}

    from_file = [each for each in brought if each.row in drawn]
    from_audit = _unflattering([each for each in audited if each.row in drawn], old, reports)
    # Traffic is split row by row, so a question that recurs in it may be on both sides, as it is in service.
    taught = unseen([each for each in [*audited, *brought] if each.row not in drawn], old)
    certifying = [replace(each, role="certify") for each in [*from_file, *from_audit]]
    corrections = unseen(picked, [*old, *certifying, *taught])
    guarded = set(map(question_key, with_role([*old, *certifying], "certify")))
    barred = [*corrections, *(old if new.has_drifted else _spoilt(old, relabelled))]
    return Rows(
        inherited,
        relabelled,
        certifying,
        [replace(each, role="fit") for each in [*taught, *corrections]],
        len(corrections),
        frozenset(each.row for each in barred),
        sum(question_key(each) in guarded for each in picked),
    )


def rows_to_ask(
    config: JobConfig, examples: Sequence[Example], heard: Sequence[Example], newest: int
) -> tuple[int, ...]:
    """Returns the rows for candidates to answer: those that were `heard` before, and up to half new ones.

    The old ones keep their order, so the candidates are screened on replies that are already stored.
    `newest` is the number of the parent's last row.
    """
    count = asked_rows(config, examples)
    order = [each.row for each in in_asking_order(learning_key(config), examples)]
    allowed, old = set(order), [each.row for each in heard]
    new = [row for row in order if row > newest][: max(count - len(old), count // 2)]
    old = [row for row in old if row in allowed][: count - len(new)]
    return tuple(dict.fromkeys([*old, *new, *order]))[:count]


def _with_new_labels(
    old: Sequence[Example], given: Sequence[Example], feedback: Sequence[Example]
) -> Iterator[Example]:
    """Yields the old rows, relabelled. Feedback on a certify row is ignored, as it could void the bound."""
    stated, reported = (
        {question_key(each): each.targets for each in unseen(rows, [])} for rows in (given, feedback)
    )
    for example in old:
        key = question_key(example)
        corrected = reported.get(key, ()) if example.role != "certify" else ()
        is_news = not set(corrected) <= set(example.targets)
        yield replace(example, targets=stated.get(key) or (corrected if is_news else example.targets))


def _certify_target(config: JobConfig, examples: Sequence[Example]) -> int:
    """Returns how many of all these rows a new job would keep for its calibration."""
    options = config.calibration
    if not (config.is_learned or config.is_scored):
        return len(examples)
    if not options.promises and (config.is_learned or not options.fraction):
        return 0
    target = certify_rows(config, examples)
    return target if target >= fewest_rows(config) else 0


def _certify_afresh(config: JobConfig, old: Sequence[Example], fair: Sequence[Example]) -> int:
    """Returns how many new rows certify where no old one may. Any others teach what has changed."""
    ample = 2 * max(fewest_rows(config), rows_for_promises(config, fair))
    wanted = max(ample, _certify_target(config, fair))
    return len(fair) if lacking(config, unseen(fair[:wanted], old)) else wanted


def _spoilt(old: Sequence[Example], relabelled: Sequence[Example]) -> list[Example]:
    """Returns the old teaching rows that new labels have made unfit to certify.

    People relabel the rows that a job disputes. Without many of those, the rest would flatter it too.
    """
    teaching, changed = with_role(old, *LEARNING_ROLES), with_role(relabelled, *LEARNING_ROLES)
    return teaching if len(changed) > FEW_PICKED * len(teaching) else changed


def _unflattering(
    audited: Sequence[Example], old: Sequence[Example], reports: Mapping[int, Reported]
) -> list[Example]:
    """Leaves out right answers to the parent's own rows, so that replaying those cannot flatter the bound."""
    own = set(map(question_key, old))
    return [each for each in audited if not (reports[each.row].correct and question_key(each) in own)]
