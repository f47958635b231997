"""The phases of a refit. It is a fit that may start from its parent's work, and ends in a comparison."""

from dataclasses import replace

from sqlalchemy import Connection

from textual_bayes.calibration.hearing import Heard, Transcript
from textual_bayes.errors import Conflict, NotFound
from textual_bayes.jobs.clerks import TurnOver
from textual_bayes.jobs.fallback import probe_fallback
from textual_bayes.jobs.fit.phases import FIT
from textual_bayes.jobs.fit.plan import prepare
from textual_bayes.jobs.learning import study_of
from textual_bayes.jobs.refit.comparing import ask_live, conclude
from textual_bayes.jobs.refit.reuse import Change
from textual_bayes.jobs.runs import RunKind, Slice
from textual_bayes.serving.predictor import answering_model
from textual_bayes.storage.deciders import add_hearings
from textual_bayes.storage.jobs import copy_chains
from textual_bayes.storage.records import Plan
from textual_bayes.storage.runs import add_warnings


def _prepare(slice_: Slice) -> bool:
    job = slice_.job
    if job.refit is None:
        return FIT.phases["prepare"](slice_)
    keeps, parent = job.refit.kept_samples, job.parent
    assert parent is not None
    assembly = slice_.assembly if keeps else replace(slice_.assembly, plan=None)
    plan, warnings = prepare(assembly, slice_.examples(), slice_.run, slice_.plan if keeps else None)
    if keeps:
        slice_.run(probe_fallback(assembly))
    replies = _replies_that_hold(slice_, parent, plan)

    def store(connection: Connection) -> None:
        if keeps and not copy_chains(connection, parent, job.id):
            raise Conflict(f"{parent} was deleted before its prompts had been copied")
        add_hearings(connection, job.id, replies)
        add_warnings(connection, job.id, warnings)

    refit = job.refit.model_copy(update={"kept_replies": len(replies)})
    return slice_.finish(store, plan=replace(plan, asked=slice_.plan.asked), refit=refit)


def _replies_that_hold(slice_: Slice, parent_id: str, plan: Plan) -> Transcript:
    """Returns the stored replies of the models that have just answered the probe, as those can change."""
    try:
        parent = slice_.storage.jobs.get(parent_id)
    except NotFound:
        return {}
    if parent.plan is None or parent.plan.logprobs != plan.logprobs:
        return {}
    change = Change(parent, slice_.job.config, slice_.assembly.models)
    replies = change.stored_replies(slice_.examples(), slice_.storage)
    if not replies:
        return {}
    now = slice_.meter.models | {"answer": slice_.run(answering_model(slice_.assembly.local_model))}

    def holds(heard: Heard) -> bool:
        if own := [each for each in heard.setups if each.role == "fallback"]:
            return "fallback" not in change.roles and all(each.model == now.get("fallback") for each in own)
        return heard.model == now["answer"]

    return {place: heard for place, heard in replies.items() if holds(heard)}


def _pilot(slice_: Slice) -> bool:
    if not (slice_.job.refit and slice_.job.refit.kept_samples):
        return FIT.phases["pilot"](slice_)
    try:  # The samples hold the lessons and the demonstrations, so only the format is left to settle.
        return slice_.finish(plan=study_of(slice_).with_format().plan)
    except TurnOver:
        return False


JOB = RunKind(
    FIT.name, {**FIT.phases, "prepare": _prepare, "pilot": _pilot, "compare": ask_live, "report": conclude}
)
"""This is how the workers run any job. Only a refit has units in the last two phases."""
