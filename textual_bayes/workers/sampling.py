"""What a worker does with a unit once it holds the lease."""

from collections.abc import Callable
from dataclasses import dataclass

from textual_bayes.errors import Conflict
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.sampler.history import History
from textual_bayes.storage import Storage
from textual_bayes.storage.records import Plan, Stage, StoredJob
from textual_bayes.storage.work import Lease
from textual_bayes.usage import Usage
from textual_bayes.workers.planning import make_plan


@dataclass(frozen=True)
class Slice:
    lease: Lease
    job: StoredJob
    assembly: Assembly
    storage: Storage
    is_over: Callable[[], bool]

    def record_usage(self) -> None:
        meter = self.assembly.meter
        used = meter.take()
        hosted = sum((used[role] for role in used if role in meter.parameters), Usage())
        unreserved = hosted if hosted.calls and not self.job.config.budget.has_cap else None
        self.storage.spending.record(self.job.id, used, meter.parameters, unreserved)

    def finish(self, **results: object) -> bool:
        self.record_usage()  # First, so that a job which has ended shows all that it used.
        self.storage.work.finish(self.lease, **results)
        return True


def prepare(slice_: Slice) -> bool:
    jobs, job_id = slice_.storage.jobs, slice_.job.id
    return slice_.finish(
        plan=make_plan(slice_.assembly, jobs.examples(job_id), jobs.examples(job_id, held_out=True))
    )


def sample(slice_: Slice) -> bool:
    lease, work, plan = slice_.lease, slice_.storage.work, _pinned_plan(slice_)
    chain = slice_.assembly.chain(plan, slice_.storage.jobs.examples(slice_.job.id), lease.unit.part)

    state = lease.state
    if state is None:
        # Only every other chain is offered the user's prompt, so that R-hat compares different starts.
        given = {} if lease.unit.part % 2 else plan.initial_prompts
        state = chain.start(given, slice_.job.config.sampler.starts)
        work.save_start(lease, state)

    for step in range(lease.position + 1, chain.schedule.length + 1):
        previous = state
        state, record = chain.advance(state, step)
        work.save_step(lease, step, state, record, moved=state is not previous)
        if step < chain.schedule.length and slice_.is_over():
            return False
    return slice_.finish()


def summarise(slice_: Slice) -> bool:
    from textual_bayes.sampler.diagnostics import diagnose  # SciPy and ArviZ take a second to import.

    config = slice_.job.config
    history = History(config.sampler.schedule, slice_.storage.jobs.examples(slice_.job.id))
    slice_.storage.steps.replay(slice_.job.id, history)
    relies_on_surrogate = config.sampler.likelihood != "graded" and not config.models.answer.is_local
    return slice_.finish(diagnostics=diagnose(history, relies_on_surrogate))


STAGE_WORK: dict[Stage, Callable[[Slice], bool]] = {
    "prepare": prepare,
    "sample": sample,
    "summarise": summarise,
}
"""Each returns whether it finished its unit."""


def _pinned_plan(slice_: Slice) -> Plan:
    plan, current = slice_.job.plan, slice_.assembly.surrogate().info()
    assert plan is not None, "sampling comes after preparing"
    if current.fingerprint != plan.surrogate.fingerprint:
        raise Conflict(
            f"the job began under {plan.surrogate.model} ({plan.surrogate.fingerprint[:12]}), and "
            f"cannot go on under {current.model} ({current.fingerprint[:12]}): restore the first, then resume"
        )
    return plan
