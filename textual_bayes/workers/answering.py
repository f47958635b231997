"""The stages that put labelled rows to an ensemble, and draw a calibration or a report from its answers."""

from collections.abc import Mapping, Sequence
from functools import partial

from textual_bayes.ensemble.systems import Run
from textual_bayes.errors import ModelError
from textual_bayes.evaluation.baselines import Ensemble, paraphrases
from textual_bayes.evaluation.report import Method
from textual_bayes.evaluation.trials import Answer, Trial
from textual_bayes.keys import Key
from textual_bayes.providers.faults import blames_input
from textual_bayes.runtime.studies import evaluation_trials
from textual_bayes.storage.calibrations import conclude_calibration
from textual_bayes.workers.slices import Slice


def answer(slice_: Slice) -> bool:
    lease, ensembles, trials = slice_.lease, _ensembles(slice_), _trials(slice_)
    methods = list(ensembles)
    for position in range(lease.position + 1, lease.size + 1):
        # Each trial goes to every method before the next, so that units cost about the same.
        trial, method = divmod(lease.unit.part + position - 1, len(methods))
        result = _attempt(slice_, trials[trial], methods[method], ensembles[methods[method]])
        slice_.storage.work.save_answer(lease, position, result)
        if position < lease.size and slice_.is_over():
            return False
    return slice_.finish()


def calibrate(slice_: Slice) -> bool:
    from textual_bayes.ensemble import calibrating  # SciPy takes a second to import.

    job = slice_.job
    rule, bound = job.config.voting.rule, job.config.calibration.bound
    if answers := slice_.storage.jobs.answers(job.id).items:
        result = calibrating.calibrate(answers, rule, bound)
    else:  # There were too few rows to be worth asking.
        result = calibrating.uncalibrated(len(slice_.examples(held_out=True)), rule, bound)
    return slice_.finish(partial(conclude_calibration, run=job, result=result))


def report(slice_: Slice) -> bool:
    from textual_bayes.evaluation.scoring import score

    job, answers = slice_.job, slice_.storage.evaluations.answers(slice_.job.id).items
    return slice_.finish(
        result=score(_key(slice_), answers, job.config.voting.rule, job.config.calibration.bound)
    )


def _key(slice_: Slice) -> Key:
    options = slice_.job.options
    return Key((options.seed, "evaluate") if options else (slice_.job.config.sampler.seed, "calibrate"))


def _ensembles(slice_: Slice) -> Mapping[Method, Ensemble]:
    job = slice_.job
    if job.ensembles:
        return job.ensembles
    size = job.config.voting.samples
    return {"posterior": slice_.storage.steps.ensemble(job.owner or job.id, job.config.sampler, size)}


def _trials(slice_: Slice) -> Sequence[Trial]:
    if options := slice_.job.options:
        return evaluation_trials(options, slice_.examples(), slice_.examples(held_out=True))
    return [Trial("calibration", example) for example in slice_.examples(held_out=True)]


def _attempt(slice_: Slice, trial: Trial, method: Method, ensemble: Ensemble) -> Answer:
    """A row that a model turns down is noted. Any other failure is raised, and the row is asked again."""
    labelled = partial(Answer, method=method, variant=trial.variant, row=trial.example.row)
    try:
        return _ask(slice_, trial, method, ensemble, labelled)
    except ModelError as error:
        if not blames_input(error):
            raise
        return labelled(error=str(error), usage=slice_.record_usage())


def _ask(
    slice_: Slice, trial: Trial, method: Method, ensemble: Ensemble, labelled: partial[Answer]
) -> Answer:
    assembly, example = slice_.assembly, trial.example
    # Without the method in the key, all methods get the same seeds, which sharpens their comparison.
    key, pollster = _key(slice_).fold(trial.variant, example.row), assembly.pollster()
    questions = [example.question] * len(ensemble)
    if method == "paraphrase":
        questions = paraphrases(key.fold("reword"), assembly.paraphraser(), example.question, len(ensemble))
    runs = [Run(key.fold(index), *pair) for index, pair in enumerate(zip(ensemble, questions, strict=True))]

    poll = pollster.poll(key, example.question, runs, slice_.job.config.voting.early_stop)
    if poll.faults:
        raise min(poll.faults, key=blames_input)
    answer, agreement = next(((group.answer, group.share) for group in poll.groups), (None, 0.0))
    return labelled(
        answer=answer,
        agreement=agreement,
        correct=pollster.grade(key.fold("grade"), answer, example) if trial.is_graded else None,
        answers=tuple(reply.answer for reply in poll.replies),
        probabilities=tuple(reply.probabilities for reply in poll.replies if reply.probabilities),
        wordings=tuple(question.input for question in questions if method == "paraphrase"),
        ungrouped=poll.ungrouped,
        model=assembly.answering_model(),
        usage=slice_.record_usage(),
    )
