"""From a request for a labelling to the run that is stored, and from a page of rows to those it keeps."""

import math
from collections.abc import Iterator
from dataclasses import replace

from textual_bayes.common.text import storable
from textual_bayes.common.validation import parse
from textual_bayes.errors import Conflict, InvalidInput
from textual_bayes.jobs.answering import share_out
from textual_bayes.jobs.labelling.estimate import estimate_labelling, estimate_rest
from textual_bayes.jobs.labelling.phases import LABELLING, SAVE_ROWS
from textual_bayes.jobs.rows import follow_up_config
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.examples import QuestionSpec
from textual_bayes.schemas.labellings import Labelling, LabellingRequest, RowSpec, RowsRequest
from textual_bayes.serving.connections import Models, check_models
from textual_bayes.storage import Storage
from textual_bayes.storage.labellings import UPLOAD, InputRow
from textual_bayes.storage.monitoring import run_started_with
from textual_bayes.storage.records import Draft, StoredJob


def open_labelling(request: LabellingRequest, storage: Storage, models: Models, payer: Payer | None) -> str:
    """Returns the id of a new labelling, or of the earlier one that the same request should go on with."""
    draft = _draft(request, storage, models, payer)
    return _earlier(draft, request.job, storage) or storage.labellings.create(draft)


def draft_labelling(
    request: LabellingRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    """Returns the draft to show. If an earlier labelling would go on, it estimates the rest of that."""
    draft = _draft(request, storage, models, payer)
    if (id := _earlier(draft, request.job, storage)) is None:
        return draft
    run = storage.labellings.describe(id)
    rest = estimate_rest(run, request, storage, models)
    warnings = [*_going_on(run, draft), *rest.warnings]
    return replace(draft, estimate=rest.model_copy(update={"warnings": warnings}), warnings=run.warnings)


def _earlier(draft: Draft, reference: str, storage: Storage) -> str | None:
    """Returns the id of the labelling that takes the place of a new one with the same rows."""
    if not draft.request_digest:
        return None
    # The name may have moved since, or the job been recalibrated. Half a file must not be paid for twice.
    for id, owner in storage.labellings.unfinished(draft.request_digest):
        if owner == draft.owner or storage.jobs.get(owner).config.name == reference:
            return str(id)
    return run_started_with(storage.database, draft.idempotency_key)


def _going_on(run: Labelling, draft: Draft) -> Iterator[str]:
    if run.status == "succeeded":
        yield f"these rows have been labelled, as {run.id}, so nothing more is spent"
    elif run.progress.done:
        yield f"{run.id} has labelled {run.progress.done:,} of these rows, so the estimate is for the rest"
    if (run.job, run.calibration) != (draft.owner, draft.calibration_id):
        old = f"job {run.job}" if run.job != draft.owner else "the job's earlier calibration"
        yield (
            f"{run.id} goes on with {old}, which it started with. "
            f"To start afresh with the current one, first run `textual-bayes jobs cancel {run.id}`"
        )


def _draft(request: LabellingRequest, storage: Storage, models: Models, payer: Payer | None) -> Draft:
    job = storage.jobs.get_succeeded(request.job, "label rows")
    if job.config.is_long:
        raise Conflict(f"job {job.id} gives long answers, which are filtered one by one: use /claims/filter")
    config = follow_up_config(job, request.budget, {})
    check_models(models, config, payer, answering_only=True)
    digest = request.digest
    return Draft(
        config,
        units=LABELLING.units(label=_share_out(request.rows)),
        stage=UPLOAD,
        estimate=estimate_labelling(job, request, storage, models),
        payer=payer,
        idempotency_key=digest and f"label {job.id} {job.calibration_id} {request.rows} {digest}",
        request_digest=digest,
        kind=LABELLING.name,
        owner=job.id,
        plan=job.plan,
        calibration_id=job.calibration_id,
        warnings=_caveats(job),
    )


def checked_rows(request: RowsRequest) -> list[InputRow]:
    return [checked_row(number, row) for number, row in enumerate(request.rows, request.first)]


def checked_row(number: int, row: RowSpec) -> InputRow:
    """Returns a row as it is stored. One that `/predict` would refuse holds the reason, and no text."""
    if row.error:
        return InputRow(number, None, fault=storable(row.error))
    try:
        asked = parse(QuestionSpec, {"input": row.input or "", "context": row.context})
    except InvalidInput as error:
        return InputRow(number, None, fault=str(error))
    return InputRow(number, asked.input, asked.context or None)


def _share_out(rows: int) -> list[tuple[int, int]]:
    """Returns each unit's offset and size. A unit asks its rows side by side, so few rows need few units."""
    batches = share_out(math.ceil(rows / SAVE_ROWS))
    return [(start * SAVE_ROWS, min(size * SAVE_ROWS, rows - start * SAVE_ROWS)) for start, size in batches]


def _caveats(job: StoredJob) -> list[str]:
    calibration, caveats = job.calibration, [job.alarm] if job.alarm else []
    if not (calibration and calibration.calibrated):
        caveats.append("the job is not calibrated, so `confidence` is only the share of votes for the answer")
    if calibration and calibration.promises and calibration.threshold is None:
        caveats.append(f"the job abstains on every row. {calibration.summary}")
    return caveats
