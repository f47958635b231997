"""The stage that puts rows to an ensemble, and stores what it answered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from textual_bayes.ensemble.attempts import Attempt
from textual_bayes.ensemble.systems import Run
from textual_bayes.errors import ModelError
from textual_bayes.evaluation.baselines import Ensemble, paraphrases
from textual_bayes.evaluation.report import Method
from textual_bayes.evaluation.trials import Answer, Trial
from textual_bayes.keys import Key
from textual_bayes.providers.faults import blames_input
from textual_bayes.runtime.evaluations import evaluation_trials
from textual_bayes.workers.slices import Slice


def answer(slice_: Slice) -> bool:
    lease, ensembles, trials = slice_.lease, _ensembles(slice_), _trials(slice_)
    methods, places = list(ensembles), range(lease.unit.part + lease.position, lease.unit.part + lease.size)
    for place in slice_.storage.answers.missing(slice_.job.id, places):
        # Each trial goes to every method before the next, so that units cost about the same.
        trial, method = trials[place // len(methods)], methods[place % len(methods)]
        slice_.storage.work.save_answer(
            lease, place, _Asking(slice_, trial, method, ensembles[method]).answer()
        )
        slice_.assembly.meter.forget_replies()
        if place < places[-1] and slice_.is_over():
            return False
    return slice_.finish()


def study_key(slice_: Slice) -> Key:
    options = slice_.job.options
    return Key((options.seed, "evaluate") if options else (slice_.job.config.sampler.seed, "calibrate"))


def _ensembles(slice_: Slice) -> Mapping[Method, Ensemble]:
    job, config = slice_.job, slice_.job.config
    return job.ensembles or {
        "posterior": slice_.storage.steps.ensemble(job.owner or job.id, config.sampler, config.draws)
    }


def _trials(slice_: Slice) -> Sequence[Trial]:
    if options := slice_.job.options:
        return evaluation_trials(options, slice_.examples(), slice_.examples(held_out=True))
    return [Trial("calibration", example) for example in slice_.examples(held_out=True)]


@dataclass(frozen=True)
class _Asking:
    slice_: Slice
    trial: Trial
    method: Method
    ensemble: Ensemble

    def answer(self) -> Answer:
        """A row that a model turns down is noted. Any other failure is raised, and the row is asked again."""
        blank = Answer(method=self.method, variant=self.trial.variant, row=self.trial.example.row)
        if self.method == "served" and self.trial.variant == "calibration":
            return blank  # It has a calibration of its own.
        # Without the method in the key, all methods get the same seeds, which sharpens their comparison.
        key, assembly = study_key(self.slice_).fold(blank.variant, blank.row), self.slice_.assembly
        try:
            runs = self._runs(key)
            attempt = self._check_claims(key, runs) if assembly.config.is_long else self._poll(key, runs)
        except ModelError as error:
            if not blames_input(error):
                raise
            return replace(blank, error=str(error), usage=self.slice_.record_usage())
        attempt = replace(attempt, model=assembly.answering_model(), usage=self.slice_.record_usage())
        wordings = tuple(run.question.input for run in runs if self.method == "paraphrase")
        return replace(blank, **vars(attempt), wordings=wordings)

    def _runs(self, key: Key) -> list[Run]:
        question, size = self.trial.example.question, len(self.ensemble)
        questions = [question] * size
        if self.method == "paraphrase":
            questions = paraphrases(key.fold("reword"), self.slice_.assembly.paraphraser(), question, size)
        return [Run(key.fold(index), self.ensemble[index], questions[index]) for index in range(size)]

    def _poll(self, key: Key, runs: Sequence[Run]) -> Attempt:
        job, example, pollster = self.slice_.job, self.trial.example, self.slice_.assembly.pollster()
        rule = job.calibration.rule if self.method == "served" and job.calibration else job.config.voting.rule
        poll = pollster.poll(key, example.question, runs, rule.early_stop)
        if poll.faults:
            raise min(poll.faults, key=blames_input)
        attempt = poll.attempt
        if not self.trial.is_graded:
            return attempt
        return replace(attempt, correct=pollster.grade(key.fold("grade"), attempt.answer, example))

    def _check_claims(self, key: Key, runs: Sequence[Run]) -> Attempt:
        example, scorer = self.trial.example, self.slice_.assembly.claim_scorer()
        scored = scorer.score(key, example.question, runs)
        claims = scorer.label(key, example, scored.claims)
        alternatives, troubles = tuple(scored.alternatives), tuple(scored.troubles)
        return Attempt(answer=scored.text, answers=alternatives, claims=tuple(claims), troubles=troubles)
