"""Learning a decider from the fit rows: whom to hear, on which rows, and when enough has been heard."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from statistics import fmean

import numpy as np

from textual_bayes.calibration.classifier import Classifier, embed, fit_choices, fit_ease
from textual_bayes.calibration.committee import VERY_LIKELY, Committee, Goal, Panel
from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.calibration.field_ballots import Known, labelled_ballots, learn_fields
from textual_bayes.calibration.hearing import Heard, Hearing, Speaker
from textual_bayes.calibration.learned import (
    LearnedDecider,
    Search,
    Verdict,
    Wave,
    count_votes,
    with_shortlist,
    with_verdicts,
)
from textual_bayes.calibration.readout import Floats, Signal
from textual_bayes.common.seeds import Key
from textual_bayes.models.embedding import EmbeddingInfo, Encoder
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Example, Parameter, Question, Task

USUAL_ROWS = 180
"""The rows that speakers answer, unless a promise needs more. The others teach only the classifier."""
MOST_TEACHING_ROWS = 5000
TRIAL_ROWS = 48
"""The rows on which a choice of demonstrations or of format is made."""
SCREENING_ROWS = 32
CANDIDATES = 8
FINALISTS = 4
USUAL_SPEAKERS = 7
"""The most speakers that answer every row, unless a promise needs more."""
USUAL_CALLS = 3
LEAST_LOSS = 0.02
TOKEN_PRICE = 0.04
"""The share of the log loss that demonstrations must save for each doubling of a call's tokens."""


def in_asking_order(key: Key, examples: Sequence[Example], first: Sequence[int] = ()) -> list[Example]:
    """Returns the rows that speakers may answer. None is a shown row, whose label a prompt may hold."""
    places = {row: place for place, row in enumerate(first)}
    rows = [example for example in _shuffled(key, examples) if example.role != "shown"]
    return sorted(rows, key=lambda example: places.get(example.row, len(places)))


def _shuffled(key: Key, examples: Sequence[Example]) -> list[Example]:
    """Returns rows to learn from in a random order, but with those last that chose the candidates."""
    rows = [example for example in examples if example.role != "certify"]
    shuffled = key.fold("rows").random().sample(rows, len(rows))
    return sorted(shuffled[:MOST_TEACHING_ROWS], key=lambda example: example.role == "scored")


@dataclass(frozen=True)
class Learner:
    """A learner holds the rows that may be learned from, and the hearing that puts them to the model."""

    hearing: Hearing
    examples: Sequence[Example]
    """All rows but those that certify."""
    encoder: Encoder | None
    signal: Signal
    shortlists: bool = False
    """Whether the model scores choices one by one, so that a shortlist saves work."""
    first: Sequence[int] = ()
    """The rows to ask before any others."""
    verdicts: Mapping[int, Verdict] | None = None
    """What the first model made of each row, if this one is a fallback."""

    @property
    def task(self) -> Task:
        return self.hearing.pollster.task

    @property
    def held_out_outputs(self) -> dict[int, Floats]:
        """Returns the classifier's output for each choice, by row, from a fit that left the row out."""
        return self._of_choices[1]

    def rows(self, most: int) -> list[Example]:
        """Returns rows for speakers to answer, each with its shortlist."""
        rows = in_asking_order(self.hearing.key, self.examples, self.first)[:most]
        if not (self.shortlists and self.task.choices):
            return rows
        outputs = self.held_out_outputs
        return [
            replace(each, question=with_shortlist(each.question, self.task.choices, outputs[each.row]))
            for each in rows
        ]

    def best_count(self, tried: Sequence[Parameter], growths: Sequence[float]) -> int:
        """Returns the number of demonstrations that pays best. The first of `tried` has none."""
        rows, speakers = self.rows(TRIAL_ROWS), [Speaker(each) for each in tried]
        panel = self._panel(speakers, rows)[0]
        plain, prices = panel.fit((0,)).losses, []
        for index, growth in enumerate(growths):
            losses = panel.fit((index,)).losses
            # A standard error is asked for too, so that luck seldom buys tokens.
            doubt = (losses - plain).std() / math.sqrt(len(plain))
            prices.append((losses.mean() + LEAST_LOSS) * (1 + TOKEN_PRICE * math.log2(growth)) + doubt)
        return len(tried[int(np.argmin(prices))].demonstrations)

    def learn(self, candidates: Sequence[Parameter], goal: Goal, most_rows: int = USUAL_ROWS) -> "Learning":
        """Returns the decider that the rows support. The first candidate is the plain prompt."""
        rows = self._affordable_rows(Speaker(candidates[0]), goal, most_rows)
        ranked = self._screen(candidates, rows, goal)
        speakers, is_cut_short = self._hear_enough(ranked, rows, goal)
        return replace(self.conclude(speakers, rows, goal), is_cut_short=is_cut_short)

    def conclude(self, speakers: Sequence[Speaker], rows: Sequence[Example], goal: Goal) -> "Learning":
        """Returns the best decider that these speakers make."""
        (panel, classifier), goal = self._panel(speakers, rows), self._within_budget(goal)
        committee, _ = panel.choose(goal)
        members = tuple(speakers[member].parameter for member in committee.members)
        waves = tuple(Wave(*each) for each in committee.read_outs.items())
        decider = LearnedDecider(members, waves, committee.settled, self.signal, classifier)
        search = panel.plan(committee, goal)[0] if goal.promises else None
        return Learning(decider, search, panel, goal, self._usable(speakers, rows), committee)

    def _hear_enough(
        self, ranked: Sequence[Speaker], rows: Sequence[Example], goal: Goal
    ) -> tuple[list[Speaker], bool]:
        """Returns the speakers that answered every row, and whether the budget kept any other from it.

        After the finalists, another is heard while the committee uses nearly all, or the promises need it.
        """
        heard: list[Speaker] = []
        panel = None
        for speaker in self._queue(ranked, rows):
            reserve = min(len(heard), USUAL_CALLS) * goal.certify_rows
            if heard and not self.affords([speaker], rows, reserve):
                return heard, True
            self.hearing.hear(speaker, rows, heard)
            heard.append(speaker)
            if len(heard) > goal.most_members:
                break
            if len(heard) >= FINALISTS:
                panel = self._panel(heard, rows)[0].with_fits_of(panel)
                committee, chance = panel.choose(self._within_budget(goal))
                is_growing = len(heard) < USUAL_SPEAKERS and len(committee.members) >= len(heard) - 1
                if chance >= VERY_LIKELY and not is_growing:
                    break
        return heard, False

    def _within_budget(self, goal: Goal) -> Goal:
        if not goal.certify_rows:
            return goal
        return replace(goal, most_calls=self.hearing.clerk.room() / goal.certify_rows)

    def _affordable_rows(self, plain: Speaker, goal: Goal, most: int) -> list[Example]:
        """Returns as many rows as the budget lets a few speakers answer."""
        rows = self.rows(most)
        self.hearing.hear(plain, rows[:FEWEST_ROWS])  # This shows what a reply costs.
        spare = self.hearing.clerk.room() + len(self.hearing.clerk.transcript) - goal.certify_rows
        return (
            rows if spare >= USUAL_CALLS * len(rows) else rows[: max(FEWEST_ROWS, int(spare / USUAL_CALLS))]
        )

    def _screen(self, candidates: Sequence[Parameter], rows: Sequence[Example], goal: Goal) -> list[Speaker]:
        """Returns the plain prompt, and then the other candidates in order of merit on a few rows."""
        speakers, few = list(map(Speaker, candidates)), rows[:SCREENING_ROWS]
        later = FINALISTS * (len(rows) - len(few)) + USUAL_CALLS * goal.certify_rows
        if len(speakers) <= FINALISTS or not self.affords(speakers, few, later):
            return speakers
        panel = self._panel(speakers, few)[0]
        ranks = sorted(range(1, len(speakers)), key=lambda index: panel.fit((index,)).losses.mean())
        return [speakers[index] for index in (0, *ranks)]

    def _queue(self, ranked: Sequence[Speaker], rows: Sequence[Example]) -> Iterator[Speaker]:
        """Yields the candidates, and then further turns for them all, if the model is random."""
        yield from ranked
        firsts, few = [*ranked[1:], ranked[0]], rows[:TRIAL_ROWS]
        twice = firsts[0], Speaker(firsts[0].parameter, 1)
        if self.affords(twice, few):
            first, second = ([each.answer for each in self.hearing.hear(one, few, ranked)] for one in twice)
            if first != second:
                yield from (Speaker(each.parameter, turn) for turn in count(1) for each in firsts)

    def affords(self, speakers: Sequence[Speaker], rows: Sequence[Example], reserve: float = 0) -> bool:
        due = self.hearing.unheard(speakers, rows)
        return not due or due + reserve <= self.hearing.clerk.room()

    def _usable(
        self, speakers: Sequence[Speaker], rows: Sequence[Example]
    ) -> list[tuple[Example, list[Heard]]]:
        """Returns each row that the model never refused, with every speaker's reply to it."""
        replies = [
            self.hearing.hear(speaker, rows, speakers[:index]) for index, speaker in enumerate(speakers)
        ]
        by_row = zip(rows, map(list, zip(*replies, strict=True)), strict=True)
        return [(example, heard) for example, heard in by_row if not any(each.error for each in heard)]

    def _panel(self, speakers: Sequence[Speaker], rows: Sequence[Example]) -> tuple[Panel, Classifier]:
        usable = self._usable(speakers, rows)
        votes = [[each.vote for each in heard] for _, heard in usable]
        if isinstance(answer_type := self.task.answer_type, Structured):
            examples = [example for example, _ in usable]
            by_field, right, classifier = labelled_ballots(
                answer_type, self._of_fields, examples, votes, self.signal
            )
            return Panel(by_field, right, len(answer_type.names)), classifier
        if self.task.choices:
            classifier, by_row = self._of_choices
            outputs = np.array([by_row[example.row] for example, _ in usable])
        else:  # The classifier learns which inputs the model finds easy.
            ease = [fmean(bool(each.correct) for each in heard) for _, heard in usable]
            features = np.array([self._features[example.row] for example, _ in usable])
            classifier, outputs = fit_ease(features, np.array(ease), self._embedding)
        questions = [each.question for each, _ in usable]
        ballots, options = count_votes(self.task, questions, votes, outputs, self.signal)
        if self.verdicts is not None:
            verdicts = [self.verdicts[example.row] for example, _ in usable]
            ballots = with_verdicts(self.task, ballots, options, verdicts)
        right = np.zeros(ballots.hints.shape[:2], dtype=bool)
        for row, ((example, heard), offered) in enumerate(zip(usable, options, strict=True)):
            accepted = (
                example.targets if self.task.choices else [each.answer for each in heard if each.correct]
            )
            right[row, : len(offered)] = [option in accepted for option in offered]
        return Panel(ballots, right), classifier

    @cached_property
    def _teaching(self) -> list[Example]:
        return _shuffled(self.hearing.key, self.examples)

    @property
    def _embedding(self) -> EmbeddingInfo | None:
        return self.encoder.info if self.encoder else None

    @cached_property
    def _features(self) -> dict[int, Floats]:
        features = embed([example.question for example in self._teaching], self.encoder)
        return {example.row: own for example, own in zip(self._teaching, features, strict=True)}

    @cached_property
    def _of_fields(self) -> Known:
        assert isinstance(self.task.answer_type, Structured)
        features = np.array([*self._features.values()])
        return learn_fields(self.task.answer_type, self._teaching, features, self._embedding)

    @cached_property
    def _of_choices(self) -> tuple[Classifier, dict[int, Floats]]:
        """Returns the classifier of choices, with its outputs for each row when that row is left out."""
        choices = self.task.choices
        labels = [choices.index(example.targets[0]) for example in self._teaching]
        names = embed([Question(choice.replace("_", " ")) for choice in choices], self.encoder)
        classifier, outputs = fit_choices(
            np.array([*self._features.values()]), labels, names, self._embedding
        )
        return classifier, dict(zip(self._features, outputs, strict=True))


@dataclass(frozen=True)
class Learning:
    """A learning is a decider, with what it was learned from."""

    decider: LearnedDecider
    search: Search | None
    panel: Panel
    goal: Goal
    rows: Sequence[tuple[Example, Sequence[Heard]]]
    committee: Committee
    is_cut_short: bool = False
    """Whether the budget ended the search."""
