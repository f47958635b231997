"""From a request for a new calibration to the study that is stored."""

from textual_bayes.errors import InvalidInput
from textual_bayes.evaluation.trials import Trial
from textual_bayes.models import Models
from textual_bayes.runtime import rows
from textual_bayes.runtime.caps import check_models
from textual_bayes.runtime.estimation import estimate_study
from textual_bayes.runtime.studies import leak_warnings, study_config
from textual_bayes.schemas.examples import MOST_EXAMPLES, to_examples
from textual_bayes.schemas.studies import RecalibrateRequest
from textual_bayes.storage import Storage
from textual_bayes.storage.drafts import Draft
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import Example

_SELECTED = (
    "feedback calibrates truly only if it comes for a random share of all predictions, abstentions included"
)


def draft_recalibration(
    job: StoredJob, request: RecalibrateRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    given = _new_rows(job, request, storage)
    usable = rows.unseen(given, storage.jobs.examples(job.id))
    warnings = leak_warnings(job, storage, len(given) - len(usable))

    target = request.model_dump(include={"delta", "alpha", "required_fraction"}, exclude_none=True)
    target |= request.model_dump(include={"max_error"}, exclude_unset=True)
    config = study_config(job, request.budget, target, promote=request.promote)
    if lacking := rows.lacking(config, len(usable)):
        raise InvalidInput("; ".join([lacking, *warnings]))
    check_models(models, config, payer, without="critic")
    return Draft(
        config,
        usable,
        {example.row for example in usable},
        questions=len(usable),
        estimate=estimate_study(config, [Trial("calibration", example) for example in usable], models),
        payer=payer,
        kind="calibration",
        owner=job.id,
        plan=job.plan,
        warnings=[*warnings, _SELECTED] if request.feedback else warnings,
    )


def _new_rows(job: StoredJob, request: RecalibrateRequest, storage: Storage) -> list[Example]:
    given = to_examples(request.examples, job.config.task)
    if request.feedback:
        labelled = storage.predictions.with_targets(job.id, MOST_EXAMPLES - len(given))
        return given + [Example(row, *pair) for row, pair in enumerate(labelled, start=len(given) + 1)]
    if not given and job.has_users_labels:
        raise InvalidInput("this calibration is from your labels: send them to /claims/calibrate again")
    return given or rows.current_rows(job, storage)
