"""Putting one question to an ensemble. Serving, calibration and evaluation all ask in this one way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from textual_bayes.ensemble.attempts import Attempt
from textual_bayes.ensemble.grading import is_correct
from textual_bayes.ensemble.judges import Judge
from textual_bayes.ensemble.stopping import Rule, is_clear
from textual_bayes.ensemble.systems import Reply, Run, System
from textual_bayes.ensemble.uncertainty import Uncertainty, measure
from textual_bayes.ensemble.voting import Ballot, Group, Meanings, tally
from textual_bayes.errors import ModelError
from textual_bayes.keys import Key
from textual_bayes.task import Example, Question, Task

MOST_JUDGED = 20
"""Only so many of the commonest spellings are grouped by meaning."""


@dataclass(frozen=True)
class Poll:
    meanings: Meanings
    runs: list[Run] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    """One for each of `runs`."""
    failures: list[ModelError] = field(default_factory=list)
    ungrouped: bool = False
    """The judge gave no groups, so only spelling was compared."""
    judge_failure: ModelError | None = None

    @property
    def faults(self) -> list[ModelError]:
        return [*self.failures, *filter(None, [self.judge_failure])]

    @cached_property
    def groups(self) -> list[Group]:
        return tally(self.replies, self.meanings)

    @property
    def leader(self) -> Group | None:
        return next(iter(self.groups), None)

    @property
    def attempt(self) -> Attempt:
        """Not graded yet."""
        leader = self.leader
        return Attempt(
            answer=leader.answer if leader else None,
            agreement=leader.share if leader else 0.0,
            answers=tuple(reply.answer for reply in self.replies),
            probabilities=tuple(reply.probabilities for reply in self.replies if reply.probabilities),
            ungrouped=self.ungrouped,
        )

    @property
    def ballots(self) -> list[Ballot]:
        return [self.meanings.ballot(reply) for reply in self.replies]

    @property
    def uncertainty(self) -> Uncertainty:
        voters = [tuple(run.prompts.items()) for run in self.runs]
        # Probabilities that follow sampled reasoning are still one draw.
        exact = all(reply.probabilities and not reply.reasoning for reply in self.replies)
        return measure(self.ballots, voters, exact)


@dataclass(frozen=True)
class Pollster:
    task: Task
    system: System
    judge: Judge | None = None
    """For free text."""

    def poll(self, key: Key, question: Question, runs: Sequence[Run], early_stop: bool) -> Poll:
        poll = Poll(Meanings(self.task))
        for wave in Rule(len(runs), early_stop).waves():
            before, poll = poll, self._ask(poll, runs[wave.start : wave.stop])
            if len(poll.replies) == len(before.replies):
                break  # The whole wave failed, and so would the next.
            if len(self._spellings(poll)) > max(1, len(self._spellings(before))):
                poll = self._regroup(key.fold("group", wave.start), question, poll)
            if is_clear(poll.ballots, remaining=len(runs) - wave.stop):
                break
        return poll

    def place(self, key: Key, question: Question, poll: Poll, answer: str) -> tuple[Poll, Group]:
        """The group of an answer from elsewhere, and the poll with any trouble that the judge had."""
        groups, alone = poll.groups, Group(answer, 0.0)
        for group in groups:
            if poll.meanings.of(group.answer) == poll.meanings.of(answer):
                return poll, group
        if self.judge is None or not groups:
            return poll, alone
        poll, judged = self._group(
            key, question, poll, [answer, *(each.answer for each in groups[:MOST_JUDGED])]
        )
        own = next((indices for indices in judged or () if 0 in indices), [])
        return poll, next((groups[index - 1] for index in sorted(own) if index), alone)

    def grade(self, key: Key, answer: str | None, example: Example) -> bool | None:
        """None if it took the judge, whose reply could not be read."""
        matches = is_correct(answer, example, self.task)
        if matches or answer is None or self.judge is None:
            return matches
        return self.judge.grade(key, example.question, answer, example.targets)

    def _ask(self, poll: Poll, runs: Sequence[Run]) -> Poll:
        results = self.system.run(runs)
        return replace(
            poll,
            runs=poll.runs
            + [run for run, each in zip(runs, results, strict=True) if isinstance(each, Reply)],
            replies=poll.replies + [each for each in results if isinstance(each, Reply)],
            failures=poll.failures + [each for each in results if isinstance(each, ModelError)],
        )

    def _spellings(self, poll: Poll) -> list[str]:
        return [group.answer for group in tally(poll.replies, Meanings(self.task))]

    def _regroup(self, key: Key, question: Question, poll: Poll) -> Poll:
        spelling, answers = Meanings(self.task), self._spellings(poll)[:MOST_JUDGED]
        poll, groups = self._group(key, question, poll, answers)
        if groups is None:
            return poll
        keys = [spelling.of(answer) for answer in answers]
        merged = {keys[index]: keys[group[0]] for group in groups for index in group}
        return replace(poll, meanings=Meanings(self.task, merged), ungrouped=False)

    def _group(
        self, key: Key, question: Question, poll: Poll, answers: Sequence[str]
    ) -> tuple[Poll, list[list[int]] | None]:
        if self.judge is None or poll.judge_failure:
            return poll, None
        try:
            groups = self.judge.group(key, question, answers)
        except ModelError as error:
            return replace(poll, ungrouped=True, judge_failure=error), None
        return replace(poll, ungrouped=poll.ungrouped or groups is None), groups
