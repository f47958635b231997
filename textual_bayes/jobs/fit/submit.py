"""From a posted job, extension or import to the draft that is stored, with its estimate and its warnings."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import BaseModel

from textual_bayes.common.validation import parse
from textual_bayes.errors import Conflict, InvalidInput
from textual_bayes.jobs import rows
from textual_bayes.jobs.answering import share_out
from textual_bayes.jobs.estimate import estimate, usual_replies
from textual_bayes.jobs.fallback import fallback_warnings
from textual_bayes.jobs.fit.convergence import round_warnings
from textual_bayes.jobs.fit.defaults import with_defaults, with_moves
from textual_bayes.jobs.fit.phases import FIT
from textual_bayes.jobs.labels import label_warnings
from textual_bayes.jobs.roles import assign_roles, can_be_learned_from, role_warnings
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.config import LOCAL, JobConfig, ModelSpec
from textual_bayes.schemas.examples import to_examples
from textual_bayes.schemas.jobs import ExtendRequest, JobSpec
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.serving.connections import NO_SURROGATE, Models, check_models
from textual_bayes.storage import Storage
from textual_bayes.storage.records import PROMISES, Draft, Plan, StoredJob
from textual_bayes.task.definition import Example, downstream

_RELABEL = "your labels are of the first job's claims: label this one's, and then promote it"
_PLAIN_VOTE = "the budget has no room to learn a decider, so the job answers by a plain vote"
_LOCAL_PRIOR = "the budget has no room for a hosted prior, so the surrogate writes the prompts"


def draft_job(
    spec: JobSpec, models: Models, payer: Payer | None = None, idempotency_key: str | None = None
) -> Draft:
    config = with_defaults(spec, models.has_surrogate)
    check_models(models, config, payer)
    draft = _draft_anew(spec, config, models, payer)
    for thrifty, warnings in _thriftier(spec, config) if models.has_surrogate else ():
        if _is_over_budget(draft):
            draft = _draft_anew(thrifty, with_defaults(thrifty), models, payer, warnings)
    return replace(draft, idempotency_key=idempotency_key, request_digest=idempotency_key and digest(spec))


def _draft_anew(
    spec: JobSpec, config: JobConfig, models: Models, payer: Payer | None, warnings: Sequence[str] = ()
) -> Draft:
    if not models.has_surrogate and (uses := config.surrogate_uses()):
        raise InvalidInput(f"{uses[0]}, but {NO_SURROGATE}")
    given = to_examples(spec.examples, config.task)
    examples = assign_roles(config, given, is_default_split=spec.calibration.fraction is None)
    warnings = [*warnings, *label_warnings(spec, spec.examples), *role_warnings(config, given)]
    warnings += fallback_warnings(config)
    draft = draft_fit(config, examples, models, payer, None, warnings)
    is_too_small = spec.calibration.fraction is None and config.calibration.fraction == 0
    if is_too_small and draft.estimate and config.is_scored and not config.calibration.promises:
        draft.estimate.warnings.append(rows.none_set_aside(config, examples))
    return draft


def _thriftier(spec: JobSpec, config: JobConfig) -> Iterator[tuple[JobSpec, list[str]]]:
    """Yields the job with one costly default after another taken back, each with its warnings."""
    warnings = []
    if config.has_hosted_prior and spec.models.prior is None:
        models = spec.models.model_copy(update={"prior": ModelSpec(name=LOCAL)})
        spec, warnings = spec.model_copy(update={"models": models}), [_LOCAL_PRIOR]
        yield spec, warnings
    if config.is_learned and not (spec.decider or spec.prompt or spec.calibration.max_miss):
        yield spec.model_copy(update={"decider": "agreement"}), [*warnings, _PLAIN_VOTE]


def _is_over_budget(draft: Draft) -> bool:
    return draft.estimate is not None and any(each.startswith("budget.") for each in draft.estimate.warnings)


def draft_extension(
    parent: StoredJob, request: ExtendRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    """Returns the draft of a longer job, to be calibrated on the same rows and bound as its parent now is."""
    if storage.jobs.is_imported(parent.id):
        raise Conflict(f"job {parent.id} was imported, so it has no examples or chains to go on with")
    fields = parent.config.model_dump() | request.model_dump(exclude={"steps"}, exclude_none=True)
    fields["budget"] = request.budget or parent.config.budget
    fields["calibration"] = parent.calibration_options
    fields["promote"] = request.promote
    if request.promote is None:
        # Extending a candidate, or a job that was rolled back, must not put it in service.
        is_free = request.name not in (None, parent.config.name) or storage.jobs.holds_name(parent.id)
        fields["promote"] = None if is_free and not parent.has_users_labels else False
    fields["sampler"]["steps"] += request.steps
    fields["sampler"]["max_steps"] = None
    examples = rows.current_rows(parent, storage)
    if parent.config.is_learned and not can_be_learned_from(examples):
        fields["decider"] = "agreement"
    config = parse(JobConfig, fields)
    check_models(models, config, payer)

    warnings = [_RELABEL] if parent.has_users_labels else []
    warnings += rows.stale_warnings(parent)
    draft = draft_fit(config, examples, models, payer, (request.steps, parent.plan), warnings)
    # It keeps its parent's steps, and so any fault that was found in them.
    reason = storage.jobs.describe(parent.id).inexact_reason or draft.inexact_reason
    return replace(draft, inherited=PROMISES, inexact_reason=reason)


def draft_import(posterior: PosteriorDocument, models: Models) -> Draft:
    models.check(posterior.config.model_places(answering_only=True))
    return Draft(
        with_moves(posterior.config), posterior.labelled_rows, inexact_reason=posterior.inexact_reason
    )


def draft_fit(
    config: JobConfig,
    examples: Sequence[Example],
    models: Models,
    payer: Payer | None,
    extension: tuple[int, Plan | None] | None,
    warnings: Sequence[str],
) -> Draft:
    held_out = rows.with_role(examples, "certify")
    asked = len(held_out) if len(held_out) >= rows.fewest_rows(config) else 0
    cost = estimate(config, examples, asked, models, *extension or ())
    if (held_out or config.calibration.promises) and (lacking := rows.lacking_in_fit(config, examples)):
        cost.warnings.append(lacking)
    stages = config.task.stages
    idle = [stage.name for stage in stages if stages[-1] not in downstream(stages, stage.name)]
    cost.warnings += [
        *warnings,
        *round_warnings(config, examples, models),
        *(f"the stage {name!r} is paid for, but no answer depends on it" for name in idle),
    ]
    if config.sampler.chains > config.draws and not config.is_learned:
        cost.warnings.append(
            f"only {config.draws} of the {config.sampler.chains} chains will vote: raise voting.samples"
        )
    units = FIT.units(
        pilot=[(0, 0)] * bool(config.is_learned or config.prompt),
        sample=[(chain, config.sampler.schedule.length) for chain in range(config.sampler.chains)],
        committee=[(0, usual_replies(config, examples))] * config.is_learned,
        answer=share_out(asked),
    )
    reason = _inexact_reason(config, len(rows.with_role(examples, "scored")))
    return Draft(
        config, examples, units=units, inexact_reason=reason, estimate=cost, payer=payer, warnings=warnings
    )


def _inexact_reason(config: JobConfig, training_rows: int) -> str | None:
    options, reasons = config.sampler, []
    if options.moves.get("hosted"):
        reasons.append("the surrogate only estimates the density of the hosted move")
    if options.batch_size is not None and options.batch_size < training_rows:
        reasons.append(f"the likelihood is estimated from a mini-batch of {options.batch_size} rows a step")
    return "; ".join(reasons) or None


def digest(request: BaseModel) -> str:
    given = request.model_dump(mode="json", exclude_unset=True)
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
