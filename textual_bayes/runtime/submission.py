"""From a posted job, extension or import to the job that is stored."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from textual_bayes.errors import Conflict
from textual_bayes.models import Models
from textual_bayes.runtime import rows
from textual_bayes.runtime.caps import check_models
from textual_bayes.runtime.defaults import with_defaults, with_moves
from textual_bayes.runtime.estimation import estimate
from textual_bayes.schemas.examples import to_examples
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.schemas.requests import ExtendRequest, JobConfig, JobSpec
from textual_bayes.stages import downstream
from textual_bayes.storage import Storage
from textual_bayes.storage.drafts import Draft
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import Example
from textual_bayes.validation import parse

_RELABEL = "your labels are of the first job's claims: label this one's, and then promote it"


def draft_job(
    spec: JobSpec, models: Models, payer: Payer | None = None, idempotency_key: str | None = None
) -> Draft:
    config = with_defaults(spec)
    check_models(models, config, payer)
    draft = _draft(config, *rows.split(config, to_examples(spec.examples, config.task)), models, payer)
    return replace(draft, idempotency_key=idempotency_key, request_digest=idempotency_key and digest(spec))


def draft_extension(
    parent: StoredJob, request: ExtendRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    """It is calibrated as the parent now is: on the same rows, and for the same bound."""
    if storage.jobs.is_imported(parent.id):
        raise Conflict(f"job {parent.id} was imported, so it has no examples or chains to go on with")
    fields = parent.config.model_dump() | request.model_dump(exclude={"steps"}, exclude_none=True)
    fields["budget"] = request.budget or parent.config.budget
    fields["calibration"] = parent.calibration_options
    if request.promote is None:
        # Extending a candidate, or a job that was rolled back, must not put it in service.
        is_free = request.name not in (None, parent.config.name) or storage.jobs.holds_name(parent.id)
        fields["promote"] = is_free and not parent.has_users_labels
    fields["sampler"]["steps"] += request.steps
    config = parse(JobConfig, fields)
    check_models(models, config, payer)

    training, held_out = storage.jobs.examples(parent.id), rows.current_rows(parent, storage)
    if not {example.row for example in training}.isdisjoint(example.row for example in held_out):
        # A recalibration numbers its rows afresh.
        held_out = [replace(example, row=training[-1].row + example.row) for example in held_out]
    warnings = [_RELABEL] if parent.has_users_labels else []
    return _draft(config, training, held_out, models, payer, request.steps, warnings)


def draft_import(posterior: PosteriorDocument, models: Models) -> Draft:
    models.check(posterior.config.model_places(without="critic"))  # It will only ever answer.
    return Draft(with_moves(posterior.config), inexact_reason=posterior.inexact_reason)


def digest(request: BaseModel) -> str:
    given = request.model_dump(mode="json", exclude_unset=True)
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def _draft(
    config: JobConfig,
    training: Sequence[Example],
    held_out: Sequence[Example],
    models: Models,
    payer: Payer | None,
    more_steps: int | None = None,
    warnings: Sequence[str] = (),
) -> Draft:
    asked = held_out if len(held_out) >= rows.fewest_rows(config) else []
    cost = estimate(config, training, asked, models, more_steps)
    if (held_out or config.calibration.bound) and (lacking := rows.lacking(config, len(held_out))):
        cost.warnings.append(lacking)
    stages = config.task.stages
    idle = [stage.name for stage in stages if stages[-1] not in downstream(stages, stage.name)]
    cost.warnings += [
        *warnings,
        *(f"the stage {name!r} is paid for, but no answer depends on it" for name in idle),
    ]
    if config.sampler.chains > config.draws:
        cost.warnings.append(
            f"only {config.draws} of the {config.sampler.chains} chains will vote: raise voting.samples"
        )
    return Draft(
        config,
        [*training, *held_out],
        {example.row for example in held_out},
        questions=len(asked),
        inexact_reason=_inexact_reason(config, len(training)),
        estimate=cost,
        payer=payer,
    )


def _inexact_reason(config: JobConfig, training_rows: int) -> str | None:
    options, reasons = config.sampler, []
    if options.moves.get("hosted"):
        reasons.append("the surrogate only estimates the density of the hosted move")
    if options.batch_size is not None and options.batch_size < training_rows:
        reasons.append(f"the likelihood is estimated from a mini-batch of {options.batch_size} rows a step")
    return "; ".join(reasons) or None
