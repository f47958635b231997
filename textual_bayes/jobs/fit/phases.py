"""The phases of a fit: plan it, sample prompts, diagnose the chains, learn a decider, and calibrate."""

from collections.abc import Iterator

from sqlalchemy import Connection

from textual_bayes.errors import Conflict
from textual_bayes.jobs.calibrate import answer_held_out, fit_calibration
from textual_bayes.jobs.fit.build import ChainBuilder
from textual_bayes.jobs.fit.checks import UNREPEATABLE, check_readable, scores_repeat
from textual_bayes.jobs.fit.convergence import OUT_OF_BUDGET, can_afford, next_round
from textual_bayes.jobs.fit.plan import prepare
from textual_bayes.jobs.learning import choose_committee, run_pilot
from textual_bayes.jobs.runs import RunKind, Slice
from textual_bayes.sampler.diagnostics import History, diagnose
from textual_bayes.storage.calibrations import attach_calibration
from textual_bayes.storage.runs import add_inexact_reason, add_warnings
from textual_bayes.storage.steps import lengthen_chains


def _prepare(slice_: Slice) -> bool:
    plan, warnings = prepare(slice_.assembly, slice_.examples(), slice_.run)
    return slice_.finish(lambda connection: add_warnings(connection, slice_.job.id, warnings), plan=plan)


def _sample(slice_: Slice) -> bool:
    lease, work, builder = slice_.lease, slice_.storage.work, ChainBuilder(slice_.assembly, slice_.plan)
    _check_surrogate(slice_)
    examples = slice_.examples("shown", "scored")
    chain, state = builder.chain(examples, lease.unit.part), lease.state
    if state is None:
        state = slice_.run(builder.start(chain, lease.unit.part))
        work.save_start(lease, state)
    for step in range(lease.position + 1, chain.schedule.length + 1):
        previous = state
        state, record = slice_.run(chain.advance(state, step))
        work.save_step(lease, step, state, record, moved=state is not previous)
        slice_.meter.forget_replies()
        if step < chain.schedule.length and slice_.is_over():
            return False
    if slice_.plan.surrogate is None or slice_.run(scores_repeat(builder.target(examples), state)):
        return slice_.finish()
    return slice_.finish(lambda connection: add_inexact_reason(connection, slice_.job.id, UNREPEATABLE))


def _summarise(slice_: Slice) -> bool:
    job_id, config = slice_.job.id, slice_.job.config
    if config.is_prompt_alone:  # No text was sampled, so there is nothing to converge.
        check_readable(slice_, None)
        return slice_.finish()
    history = History(config.sampler.schedule, slice_.examples("scored"))
    slice_.storage.steps.replay(job_id, history)
    check_readable(slice_, history)
    relies_on_surrogate = config.sampler.likelihood != "graded" and not config.answer_model.is_local
    diagnostics = diagnose(history, relies_on_surrogate and history.has_examples)
    longer = next_round(config, diagnostics)
    if longer and can_afford(slice_, longer):
        return slice_.finish(lambda connection: lengthen_chains(connection, job_id, longer.sampler))
    warnings = [OUT_OF_BUDGET] if longer else []
    return slice_.finish(
        lambda connection: add_warnings(connection, job_id, warnings), diagnostics=diagnostics
    )


def _calibrate(slice_: Slice) -> bool:
    job, result = slice_.job, fit_calibration(slice_)
    warnings = [*result.warnings, *_dropped_prompt(slice_)]

    def store(connection: Connection) -> None:
        attach_calibration(connection, job.id, job.config, result)
        add_warnings(connection, job.id, warnings)

    return slice_.finish(store)


def _dropped_prompt(slice_: Slice) -> Iterator[str]:
    """Yields a warning if some of the prompts that answer no longer hold the user's initial prompt."""
    job, storage = slice_.job, slice_.storage
    given = {stage.name: stage.initial_prompt.strip() for stage in job.config.stages if stage.initial_prompt}
    if not given:
        return
    decider, posterior = (
        storage.deciders.behind(job.id, None),
        storage.steps.posterior(job.id, job.config.sampler),
    )
    voters = decider.members if decider else posterior.voters(job.config.draws)
    if dropped := sum(
        any(text not in voter.prompts[name] for name, text in given.items()) for voter in voters
    ):
        remedy = "make its stage `fixed`" if job.config.pipeline else "give it as `prompt`"
        yield (
            f"initial_prompt was only a start, and {dropped} of the {len(voters)} prompts that answer have "
            f"dropped it. To keep your text in every call, {remedy}"
        )


def _check_surrogate(slice_: Slice) -> None:
    """Refuses to go on under another surrogate, which would be another target."""
    if (then := slice_.plan.surrogate) is None:
        return
    now = slice_.run(slice_.assembly.surrogate().info())
    if now.fingerprint != then.fingerprint:
        raise Conflict(
            f"the job began under {then.model} ({then.fingerprint[:12]}), and "
            f"cannot go on under {now.model} ({now.fingerprint[:12]}): restore the first, then resume"
        )


FIT = RunKind(
    "job",
    {
        "prepare": _prepare,
        "pilot": run_pilot,
        "sample": _sample,
        "summarise": _summarise,
        "committee": choose_committee,
        "answer": answer_held_out,
        "calibrate": _calibrate,
    },
)
