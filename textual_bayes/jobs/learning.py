"""The two phases that learn from the fit rows: a pilot before the chains, and the committee after them.

Each is one function that asks what it needs as it goes. Its replies are stored, so a worker that takes the
phase up again runs that function from the start, and pays only for what is new.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from sqlalchemy import Connection

from textual_bayes.calibration.committee import Goal
from textual_bayes.calibration.decider import FEWEST_ROWS, Promises
from textual_bayes.calibration.hearing import Grade, Heard, Hearing, Speaker
from textual_bayes.calibration.learning import CANDIDATES, Learner, Learning
from textual_bayes.calibration.readout import Flags, Signal
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.prompts import WeightedPrompts
from textual_bayes.evaluation.questions import Answer
from textual_bayes.jobs.clerks import MemoryClerk, RunClerk, TurnOver
from textual_bayes.jobs.fallback import CascadeClerk
from textual_bayes.jobs.fit.build import ChainBuilder
from textual_bayes.jobs.fit.plan import demonstrations_that_fit
from textual_bayes.jobs.roles import asked_rows, count_labels, learning_key
from textual_bayes.jobs.rows import LEARNING_ROLES, with_role
from textual_bayes.jobs.runs import Slice
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS
from textual_bayes.sampler.prior import DemonstrationPrior
from textual_bayes.serving.build import Assembly
from textual_bayes.storage.answers import add_answers
from textual_bayes.storage.deciders import add_decider
from textual_bayes.storage.records import Plan, StoredDecider
from textual_bayes.task.definition import SYSTEM, Example, Parameter, Question, ReplyFormat, Role, Task

COUNTS = (4, 12)
"""The numbers of demonstrations that the pilot tries, beside none."""
MOST_SHOWN_BYTES = 12_000
"""The text that demonstrations may add to a call by default."""
TURN_BYTES = 50
"""An answer, with what a chat template puts around a turn."""
FORMAT_ROWS = 24
LONGEST_FORMAT = 200


@dataclass(frozen=True)
class Study:
    """A study is a job's rows, with the models that they are put to."""

    assembly: Assembly
    plan: Plan
    examples: Sequence[Example]
    clerk: MemoryClerk
    grade: Grade | None = None

    def pilot(self, later_calls: int = 0) -> Plan:
        """Returns the plan with its format, and any extras that leave room for `later_calls`."""
        config, study = self.assembly.config, self.with_format()
        if not config.is_learned:
            return study.plan
        plain = study._plain
        study.learner.hearing.hear(Speaker(plain), study.learner.rows(FEWEST_ROWS))  # This shows the cost.
        study = study._under(refused=study._refused(later_calls))
        if config.demonstrations is None:
            study = study._under(demonstrations=study._count_demonstrations(later_calls))
        if study._shown and config.takes_lessons and self._has_room(later_calls):
            critic, key = ChainBuilder(study.assembly, study.plan).critic(), self._key.fold("lessons")
            study = study._under(lessons=self.clerk.run(critic.draw_lessons(key, plain, study._shown)))
        return study.plan

    def with_format(self) -> "Study":
        """Returns the study under the answer format that suits the user's own prompt and this model."""
        config = self.assembly.config
        if config.prompt and not config.answer_model.is_local and not (config.is_long or config.has_fields):
            return self._under(own_format=self._own_format())
        return self

    def learn(self, posterior: WeightedPrompts, best: Parameter) -> tuple[StoredDecider, list[Answer]]:
        """Returns the decider, with the attempts that it made at rows which it was not fitted to."""
        from textual_bayes.calibration.cascade import learn_cascade  # SciPy takes a second to import.
        from textual_bayes.calibration.gains import check
        from textual_bayes.calibration.suspects import check_rows

        config, task = self.assembly.config, self.assembly.task
        certify = with_role(self.examples, "certify")
        promises = config.calibration.promises.provable(len(certify), count_labels(certify))
        goal = Goal(
            config.voting.samples,
            config.voting.early_stop,
            promises=promises,
            watched=tuple(map(task.choices.index, promises.misses)),
            withheld=task.choices.index(task.unanswerable) if task.choices and task.unanswerable else None,
            certify_rows=len(certify),
            near=_near(task),
        )
        has_fallback, clerk = config.models.fallback is not None, self.clerk
        # A fallback takes what the first model is unsure of, so that one need not keep the promises alone.
        own = replace(goal, promises=Promises(), watched=()) if has_fallback else goal
        most_rows = clerk.most_rows if isinstance(clerk, CascadeClerk) else asked_rows(config, self.examples)
        learning = self.learner.learn(self._candidates(posterior, best), own, most_rows)
        checked, attempts = check(learning, task, config.voting.rule)
        stored = StoredDecider(learning.decider, checked, learning.search)
        if has_fallback:
            cascade = learn_cascade(learning, self._fallback_learner(learning), goal)
            checked, attempts = cascade.check(checked, attempts, task, config.tier_models)
            stored = replace(stored, decider=cascade.decider, checked=checked, search=cascade.handoff.search)
        answers = [
            Answer(**vars(attempt), method="posterior", variant="calibration", row=example.row)
            for attempt, (example, _) in zip(attempts, learning.rows, strict=True)
        ]
        return replace(stored, checked_rows=check_rows(self.learner, learning, attempts)), answers

    def _fallback_learner(self, first: Learning) -> Learner:
        """Returns the fallback model's learner. Its first replies show whether it gives log-probabilities."""
        assembly, clerk = self.assembly.of_fallback, self.clerk
        hearing = Hearing(
            assembly.pollster("probabilities"),
            self._key,
            clerk.of_fallback() if isinstance(clerk, CascadeClerk) else clerk,
            self.grade,
            assembly.config.roles["fallback"].model_dump_json(),
        )
        heard = hearing.hear(Speaker(first.decider.members[0]), [example for example, _ in first.rows])
        if {each.logprob is not None for each in heard if each.answer} == {True}:
            return replace(self.learner, hearing=hearing, signal="probabilities", shortlists=False)
        hearing = replace(hearing, pollster=assembly.pollster("votes"))
        return replace(self.learner, hearing=hearing, signal="votes", shortlists=False)

    @cached_property
    def learner(self) -> Learner:
        assembly, pinned = self.assembly, self.plan.embedding
        is_local = assembly.local_model is not None
        signal: Signal = "probabilities" if is_local or self.plan.logprobs else "votes"
        hearing = Hearing(assembly.pollster(signal), self._key, self.clerk, self.grade)
        encoder = assembly.models.encoders.pinned(pinned) if pinned else None
        rows = with_role(self.examples, *LEARNING_ROLES)
        return Learner(hearing, rows, encoder, signal, is_local, self.plan.asked)

    @property
    def _key(self) -> Key:
        return learning_key(self.assembly.config)

    @property
    def _plain(self) -> Parameter:
        return Parameter(self.plan.plain or {SYSTEM: ""})

    @property
    def _shown(self) -> list[Example]:
        return [each for each in with_role(self.examples, "shown") if each.row not in self.plan.refused]

    def _refused(self, later_calls: int) -> tuple[int, ...]:
        """Returns the shown and scored rows that a hosted model turns down. One would stop every chain."""
        config = self.assembly.config
        if (
            self.assembly.function
            or config.answer_model.is_local
            or not (config.demonstrations or self._has_room(later_calls))
        ):
            return ()
        scored: list[Role] = ["scored"] if config.sampler.likelihood in ANSWERING_LIKELIHOODS else []
        rows = with_role(self.examples, "shown", *scored)
        replies = self.learner.hearing.hear(Speaker(self._plain), rows)
        return tuple(example.row for example, heard in zip(rows, replies, strict=True) if heard.error)

    def _has_room(self, calls: int, growth: float = 1.0) -> bool:
        """Says whether the budget holds what is left of so many calls, at `growth` times the tokens."""
        return self.clerk.room(growth) >= calls - len(self.clerk.transcript)

    def _under(self, **changes: Any) -> "Study":
        plan = replace(self.plan, **changes)
        return replace(self, assembly=replace(self.assembly, plan=plan), plan=plan)

    def _candidates(self, posterior: WeightedPrompts, best: Parameter) -> list[Parameter]:
        """Returns the plain prompt, that prompt with the lessons, and distinct samples."""
        candidates = [self._plain, best]
        if lessons := self.plan.lessons:
            taught = f"{self._plain.prompts[SYSTEM]}\n\n{lessons}".lstrip()
            candidates.append(Parameter({SYSTEM: taught}, best.demonstrations))
        for sample in posterior.voters(CANDIDATES) + posterior.voters(8 * CANDIDATES):
            if sample not in candidates:
                candidates.append(sample)
        return [self._plain, *(each for each in candidates[1:] if each != self._plain)][:CANDIDATES]

    def _own_format(self) -> ReplyFormat | None:
        """Returns the format of the replies to the user's prompt as it is, unless ours is read more often."""
        is_graded = self.assembly.task.answer_type.can_be_judged  # Any line of text can be read as an answer.
        rows = self.learner.rows(FORMAT_ROWS) or ([] if is_graded else self.examples[:FORMAT_ROWS])

        def hear(study: Study) -> tuple[int, list[Heard]]:
            replies = study.learner.hearing.hear(Speaker(self._plain), rows)
            return sum(bool(each.correct if is_graded else each.answer) for each in replies), replies

        good, replies = hear(self._under(own_format=ReplyFormat()))
        if not good or (good < len(rows) and good < hear(self._under(own_format=None))[0]):
            return None
        parts = (each.text.rpartition(each.answer) for each in replies if each.answer)
        around = Counter((before, after) for before, answer, after in parts if answer)
        for (before, after), count in around.most_common(1):
            if 2 * count >= len(rows) and len(before + after) <= LONGEST_FORMAT:
                return ReplyFormat(before, after)
        return ReplyFormat("", "")

    def _count_demonstrations(self, later_calls: int) -> int:
        """Returns the number of demonstrations that pays best, among those that fit and can be afforded."""
        shown, task, plain = self._shown, self.assembly.task, self._plain
        if not shown:
            return 0
        row = fmean(len(example.question.text.encode()) for example in shown) + TURN_BYTES
        if self.assembly.config.has_fields:
            row += fmean(len(task.answer_type.written(example.targets[0]).encode()) for example in shown)
        base = row + len(task.chat(plain.prompts, Question(""))[0].content.encode())
        most = min(
            len(shown),
            int(MOST_SHOWN_BYTES / row),
            demonstrations_that_fit(self.assembly, self.plan, self.examples),
        )
        # A model shuns the labels that it is not shown, so each gets a place if the most would allow that.
        labels = len({example.targets[:1] for example in shown}) if task.choices else 0
        fewest = labels if labels <= COUNTS[-1] else 0
        counts = sorted({min(max(count, fewest), most) for count in COUNTS} - {0})
        growths = {count: 1 + count * row / base for count in counts}
        prior = DemonstrationPrior({example.row: example for example in shown})
        tried = {
            count: Parameter(plain.prompts, prior.examples(replace(prior, count=count).sample(self._key)))
            for count in counts
            if self._has_room(later_calls, growths[count])
        }
        if not tried:
            return 0
        return self.learner.best_count([plain, *tried.values()], [1.0, *(growths[count] for count in tried)])


def _near(task: Task) -> Flags | None:
    if not task.tolerance:
        return None
    is_correct = task.answer_type.is_correct
    return np.array([[is_correct(answer, [target]) for answer in task.choices] for target in task.choices])


def run_pilot(slice_: Slice) -> bool:
    calls = slice_.job.estimate.calls if slice_.job.estimate else 0
    try:
        return slice_.finish(plan=study_of(slice_).pilot(calls))
    except TurnOver:
        return False


def choose_committee(slice_: Slice) -> bool:
    job, steps, study = slice_.job, slice_.storage.steps, study_of(slice_)
    owner = job.owner or job.id
    try:
        stored, attempts = study.learn(steps.posterior(owner, job.config.sampler), steps.best(owner))
    except TurnOver:
        return False

    def store(connection: Connection) -> None:
        add_decider(connection, job.id, stored)
        if not with_role(study.examples, "certify"):  # These are then the answers behind the calibration.
            add_answers(connection, job.id, attempts)

    return slice_.finish(store)


def study_of(slice_: Slice) -> Study:
    examples = slice_.examples()
    clerk = CascadeClerk(slice_, examples) if slice_.job.config.models.fallback else RunClerk(slice_)
    return Study(slice_.assembly, slice_.plan, examples, clerk)
