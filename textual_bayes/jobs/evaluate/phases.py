"""The phases of an evaluation: settle each method's prompts, put the rows to them, and score the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.prompts import Voters
from textual_bayes.evaluation.baselines import (
    paraphrases,
    prior_ensemble,
    step_by_step,
    unfiltered_step,
    with_personas,
)
from textual_bayes.evaluation.comparison import Rival, compare
from textual_bayes.evaluation.questions import Answer, AskedRow, plan_questions
from textual_bayes.evaluation.report import Comparison, Method
from textual_bayes.jobs.against import as_served, load_version, new_to
from textual_bayes.jobs.answering import answer_rows, stored_answers
from textual_bayes.jobs.fit.build import ChainBuilder
from textual_bayes.jobs.rows import question_key
from textual_bayes.jobs.runs import RunKind, Slice
from textual_bayes.sampler.chain import draw_prompts
from textual_bayes.sampler.critic import Critic
from textual_bayes.sampler.moves import Hosted, Rewrite
from textual_bayes.sampler.state import Fit, Prompt, State, texts
from textual_bayes.sampler.target import Target
from textual_bayes.schemas.evaluations import EvaluationOptions
from textual_bayes.serving.claims import ClaimFilter
from textual_bayes.serving.predictor import Predictor
from textual_bayes.storage.records import JobVersion, StoredJob
from textual_bayes.task.definition import SYSTEM, Example, Parameter

_OWN: set[Method] = {"posterior", "served", "best", "against"}
_FROM_START: set[Method] = {"fixed", "cot", "paraphrase", "system_message", "textgrad", "rewrites"}


def evaluation_questions(
    options: EvaluationOptions, test: Sequence[Example], calibration: Sequence[Example]
) -> list[AskedRow]:
    return plan_questions(Key((options.seed, "contexts")), test, calibration, options.unanswerable)


def _baselines(slice_: Slice) -> bool:
    """Settles the prompts that vote for each method, and stores them on the run."""
    job, steps = slice_.job, slice_.storage.steps
    assert job.owner is not None
    sampler, size, methods = job.config.sampler, job.config.draws, _options(slice_).methods or []
    key, builder = Key((_options(slice_).seed, "baselines")), ChainBuilder(slice_.assembly, slice_.plan)
    examples = slice_.storage.jobs.examples(job.owner, "shown", "scored")
    target = builder.target(examples)
    start = _starting_prompts(key, slice_, target) if _FROM_START.intersection(methods) else {}
    free = list(target.priors) or [SYSTEM]
    fixed = step_by_step(start, free)
    rewritten = builder.target(examples, by_surrogate=job.config.models.critic.is_local)
    if not _rewrite(key.fold("rewrite"), slice_, rewritten, builder.critic(), fixed):
        return False
    rewrites = steps.posterior(job.id, sampler.model_copy(update={"chains": 1, "thin": 1}))
    baselines: dict[Method, Callable[[], list[dict[str, str]]]] = {
        "fixed": lambda: [start] * size,
        "cot": lambda: [fixed] * size,
        "paraphrase": lambda: [fixed] * size,
        "system_message": lambda: with_personas(fixed, free, size),
        "textgrad": lambda: _texts(rewrites.voters(1)) * size,
        "prior": lambda: slice_.run(prior_ensemble(key.fold("prior"), target, size)),
        "rewrites": lambda: _texts(rewrites.voters(size)),
    }
    ensembles = {
        method: baselines[method]() if method in baselines else _texts(_own_ensemble(slice_, method).voters)
        for method in methods
    }
    return slice_.finish(ensembles=ensembles)


def _own_ensemble(slice_: Slice, method: Method) -> Predictor | ClaimFilter:
    """Returns an ensemble of a job's own samples, with their demonstrations."""
    job, storage, assembly = slice_.job, slice_.storage, slice_.assembly
    assert job.owner is not None
    if method == "against":
        return as_served(_other_job(slice_), storage, assembly.models)
    if method == "best":
        return assembly.ensemble([storage.steps.best(job.owner)] * job.config.draws)
    posterior = storage.steps.posterior(job.owner, job.config.sampler)
    if method == "posterior" or job.calibration is None:
        return assembly.ensemble(posterior.voters(job.config.draws))
    return assembly.as_calibrated(posterior, job.calibration, storage.deciders.served_by(job))


def _other_job(slice_: Slice) -> StoredJob:
    assert slice_.job.against is not None
    return load_version(slice_.job.against, slice_.storage, slice_.assembly.models)


def _texts(voters: Voters) -> list[dict[str, str]]:
    return [dict(voter.prompts) for voter in voters]


def _starting_prompts(key: Key, slice_: Slice, target: Target) -> dict[str, str]:
    """Returns the user's own prompts, and prior draws where they gave none."""
    given = {stage.name: stage.initial_prompt for stage in slice_.job.config.stages}
    if prompt := _options(slice_).baseline_prompt:
        given[SYSTEM] = prompt
    known = {name: Prompt.fixed(text.strip()) for name, text in given.items() if text}
    if slice_.job.config.prompt:  # It is the baseline as it is, with no addition.
        known.setdefault(SYSTEM, Prompt.fixed(""))
    return texts(slice_.run(draw_prompts(key.fold("fixed"), target, 1, given=known))[0])


def _rewrite(key: Key, slice_: Slice, target: Target, critic: Critic, start: dict[str, str]) -> bool:
    """Stores TextGrad's steps as a chain of the evaluation's own, and says whether all are done."""
    lease, config = slice_.lease, slice_.job.config
    move = Rewrite() if config.models.critic.is_local else Hosted(critic.model)
    # A rewrite reads only the old prompt's text.
    state = lease.state or State({name: Prompt.fixed(text) for name, text in start.items()}, Fit({}))
    for step in range(lease.position + 1, lease.size + 1):
        rewriting = unfiltered_step(
            key.fold(step), state, target, critic, move, config.sampler.feedback_examples
        )
        state, record = slice_.run(rewriting)
        slice_.storage.work.save_step(lease, step, state, record)
        slice_.meter.forget_replies()
        if step < lease.size and slice_.is_over():
            return False
    return True


@dataclass(frozen=True)
class _Reworded(Attempt):
    wordings: tuple[str, ...]


def _answer(slice_: Slice) -> bool:
    job, assembly = slice_.job, slice_.assembly
    # A schema would leave a baseline that reasons step by step no room to do so.
    free = replace(assembly, config=job.config.model_copy(update={"structured_output": False}))
    ensembles = {
        method: _own_ensemble(slice_, method)
        if method in _OWN
        else (assembly if method in ("fixed", "prior") else free).ensemble(list(map(Parameter, prompts)))
        for method, prompts in (job.ensembles or {}).items()
    }

    async def ask(row: AskedRow, method: Method) -> Attempt:
        # Without the method in the key, all methods get the same seeds, which sharpens their comparison.
        key, ensemble = _key(slice_).fold(row.variant, row.example.row), ensembles[method]
        if method in ("served", "against") and row.variant == "calibration":
            return Attempt()  # It has a calibration of its own.
        if isinstance(ensemble, ClaimFilter):
            return await ensemble.attempt(key, row.example)
        if method != "paraphrase":
            return await ensemble.attempt(key, row.example, graded=row.is_graded)
        writer, question = assembly.chat("critic"), row.example.question
        wordings = await paraphrases(key.fold("reword"), writer, question, len(ensemble.voters))
        attempt = await ensemble.attempt(key, row.example, wordings, row.is_graded)
        return _Reworded(**vars(attempt), wordings=tuple(each.input for each in wordings))

    asked = evaluation_questions(_options(slice_), slice_.examples("test"), slice_.examples("certify"))
    return answer_rows(slice_, asked, list(ensembles), ask)


def _report(slice_: Slice) -> bool:
    from textual_bayes.evaluation.factuality import score_claims  # SciPy takes a second to import.
    from textual_bayes.evaluation.scoring import score

    config, key, answers = slice_.job.config, _key(slice_), stored_answers(slice_)
    questions = {example.row: question_key(example) for example in slice_.examples("test")}
    if config.is_long:
        return slice_.finish(
            result=score_claims(key, answers, config.calibration.required_fraction, questions)
        )
    assert slice_.job.owner is not None
    tested = JobVersion(slice_.job.owner, slice_.job.calibration_id if slice_.job.calibration else None)
    job = load_version(tested, slice_.storage, slice_.assembly.models)
    other = _other_job(slice_) if slice_.job.against else None
    served, theirs = job.calibration, other.calibration if other else None
    report = score(key, answers, config.voting.rule, config.calibration.bound, served, questions, theirs)
    if other:
        report = replace(report, comparison=_comparison(slice_, answers, job, other))
    return slice_.finish(result=report)


def _comparison(
    slice_: Slice, answers: Sequence[Answer], job: StoredJob, other: StoredJob
) -> Comparison | None:
    new = {each.row for each in new_to([job, other], slice_.examples("test"), slice_.storage)}
    tested = [each for each in answers if each.variant == "test"]
    own, theirs = (
        [each for each in tested if each.method == method and each.row in new]
        for method in ("served", "against")
    )
    rivals = (Rival(each.id, each.calibration) for each in (job, other))
    comparison = compare(zip(own, theirs, strict=True), *rivals)
    left_out = sum(each.method == "served" for each in tested) - len(own)
    if comparison and left_out:
        caveat = f"This leaves out {left_out:,} rows that one of the jobs has learned from."
        return replace(comparison, summary=f"{comparison.summary} {caveat}")
    return comparison


def _options(slice_: Slice) -> EvaluationOptions:
    assert slice_.job.options is not None, "every evaluation has them"
    return slice_.job.options


def _key(slice_: Slice) -> Key:
    return Key((_options(slice_).seed, "evaluate"))


EVALUATION = RunKind("evaluation", {"baselines": _baselines, "answer": _answer, "report": _report})
