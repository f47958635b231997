"""An evaluation's first stage: settle the prompts behind each method's answers."""

from collections.abc import Callable

from textual_bayes.evaluation.baselines import (
    Ensemble,
    prior_ensemble,
    step_by_step,
    unfiltered_step,
    with_personas,
)
from textual_bayes.evaluation.report import Method
from textual_bayes.keys import Key
from textual_bayes.sampler.chain import draw_prompts
from textual_bayes.sampler.state import Fit, Prompt, State, texts
from textual_bayes.sampler.target import Target
from textual_bayes.task import SYSTEM
from textual_bayes.workers.slices import Slice

_FROM_START: set[Method] = {"fixed", "cot", "paraphrase", "system_message", "textgrad", "rewrites"}


def baselines(slice_: Slice) -> bool:
    job, steps = slice_.job, slice_.storage.steps
    assert job.owner is not None
    assert job.options is not None
    owner, sampler, size, methods = job.owner, job.config.sampler, job.config.draws, job.options.methods or []
    key = Key((job.options.seed, "baselines"))
    target = slice_.assembly.target(slice_.plan, slice_.storage.jobs.examples(owner))

    start = _starting_prompts(key, slice_, target) if _FROM_START.intersection(methods) else {}
    fixed = step_by_step(start, target.priors)
    if not _rewrite(key.fold("rewrite"), slice_, target, fixed):
        return False

    rewritten = sampler.model_copy(update={"chains": 1, "thin": 1})
    build: dict[Method, Callable[[], Ensemble]] = {
        "posterior": lambda: steps.ensemble(owner, sampler, size),
        "served": lambda: steps.ensemble(
            owner, sampler, job.calibration.rule.samples if job.calibration else size
        ),
        "fixed": lambda: [start] * size,
        "cot": lambda: [fixed] * size,
        "paraphrase": lambda: [fixed] * size,
        "system_message": lambda: with_personas(fixed, target.priors, size),
        "textgrad": lambda: steps.ensemble(job.id, rewritten, 1) * size,
        "prior": lambda: prior_ensemble(key.fold("prior"), target, size),
        "rewrites": lambda: steps.ensemble(job.id, rewritten, size),
        "best": lambda: [steps.best_prompts(owner)] * size,
    }
    return slice_.finish(ensembles={method: build[method]() for method in methods})


def _starting_prompts(key: Key, slice_: Slice, target: Target) -> dict[str, str]:
    """The user's own, and prior draws where they gave none."""
    job = slice_.job
    given = {stage.name: stage.initial_prompt for stage in job.config.stages}
    given |= {SYSTEM: job.options.baseline_prompt} if job.options and job.options.baseline_prompt else {}
    known = {name: Prompt.fixed(text.strip()) for name, text in given.items() if text}
    return texts(draw_prompts(key.fold("fixed"), target, 1, given=known)[0])


def _rewrite(key: Key, slice_: Slice, target: Target, start: dict[str, str]) -> bool:
    """Store TextGrad's steps as a chain of the evaluation's own, and say whether all are done."""
    lease, assembly, examples = slice_.lease, slice_.assembly, slice_.job.config.sampler.feedback_examples
    critic, move = assembly.critic(slice_.plan), assembly.rewriter(slice_.plan)
    # A rewrite reads only the old prompt's text.
    state = lease.state or State({name: Prompt.fixed(text) for name, text in start.items()}, Fit({}))
    for step in range(lease.position + 1, lease.size + 1):
        state, record = unfiltered_step(key.fold(step), state, target, critic, move, examples)
        slice_.storage.work.save_step(lease, step, state, record)
        assembly.meter.forget_replies()
        if step < lease.size and slice_.is_over():
            return False
    return True
