"""From a request for an evaluation or a recalibration to the study that is stored."""

from collections.abc import Sequence
from typing import Any, get_args

from textual_bayes.ensemble.calibration import FEWEST_ROWS, shortfall
from textual_bayes.ensemble.normalise import normalise
from textual_bayes.errors import InvalidInput
from textual_bayes.evaluation.report import Method
from textual_bayes.evaluation.trials import Trial, plan_trials
from textual_bayes.keys import Key
from textual_bayes.models import Models
from textual_bayes.runtime.caps import check_models
from textual_bayes.runtime.estimation import estimate_study
from textual_bayes.runtime.submission import digest
from textual_bayes.schemas.examples import MOST_EXAMPLES, to_examples
from textual_bayes.schemas.options import Budget, VotingOptions
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.schemas.studies import EvaluationOptions, EvaluationRequest, RecalibrateRequest
from textual_bayes.storage import Storage
from textual_bayes.storage.drafts import Draft
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import Example

REWRITING: frozenset[Method] = frozenset({"textgrad", "rewrites"})


def draft_evaluation(
    request: EvaluationRequest,
    storage: Storage,
    models: Models,
    payer: Payer | None,
    idempotency_key: str | None,
) -> Draft:
    job = storage.jobs.get_succeeded(request.job, "be evaluated")
    training = storage.jobs.examples(job.id)
    test = to_examples(request.examples, job.config.task)
    calibration = to_examples(
        request.calibration_examples, job.config.task, "calibration_examples", len(test) + 1
    )
    calibration, warnings = _unseen(
        calibration, [*training, *test], "the chains saw, or that are also in examples"
    )
    if request.calibration_examples and len(calibration) < FEWEST_ROWS:
        raise InvalidInput(
            "; ".join([f"calibration_examples: {shortfall(len(calibration), None)}", *warnings])
        )
    if seen := len(test) - len(_unseen(test, training)[0]):
        warnings.append(f"the chains were fitted on {seen:,} of these rows, which flatters the posterior")

    methods, samples = _methods(request, job, bool(training)), request.samples or job.config.voting.samples
    options = EvaluationOptions(
        **request.model_dump(include=set(EvaluationOptions.model_fields))
        | {"methods": methods, "samples": samples}
    )
    given = request.model_dump(include={"max_error"}, exclude_none=True)
    config = _study_config(
        job, request.budget, given, voting=VotingOptions(samples=samples, early_stop=False)
    )
    check_models(models, config.models, config.budget, payer)
    trials = evaluation_trials(options, test, calibration)
    if not any(trial.variant == "test" for trial in trials):
        raise InvalidInput("examples: every row is unanswerable, so there is nothing to tell them from")
    rewrites = config.sampler.schedule.length if REWRITING & set(methods) else 0
    return Draft(
        config,
        [*test, *calibration],
        {example.row for example in calibration},
        questions=len(trials) * len(methods),
        estimate=estimate_study(config, [trial.example for trial in trials], models, methods, rewrites),
        payer=payer,
        idempotency_key=idempotency_key,
        request_digest=idempotency_key and digest(request),
        kind="evaluation",
        owner=job.id,
        plan=job.plan,
        options=options,
        rewrites=rewrites,
        warnings=warnings,
    )


def evaluation_trials(
    options: EvaluationOptions, test: Sequence[Example], calibration: Sequence[Example]
) -> list[Trial]:
    return plan_trials(Key((options.seed, "contexts")), test, calibration, options.unanswerable)


def draft_recalibration(
    job: StoredJob, request: RecalibrateRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    rows, warnings = _unseen(
        _new_rows(job, request, storage), storage.jobs.examples(job.id), "the chains saw"
    )
    given = request.model_dump(include={"max_error", "delta"}, exclude_unset=True)
    given = {name: value for name, value in given.items() if value or name == "max_error"}
    config = _study_config(job, request.budget, given, promote=request.promote)
    if lacking := shortfall(len(rows), config.calibration.bound):
        raise InvalidInput("; ".join([lacking, *warnings]))
    check_models(models, config.models, config.budget, payer)
    return Draft(
        config,
        rows,
        {example.row for example in rows},
        questions=len(rows),
        estimate=estimate_study(config, rows, models),
        payer=payer,
        kind="calibration",
        owner=job.id,
        plan=job.plan,
        warnings=warnings,
    )


def _study_config(job: StoredJob, budget: Budget, target: dict[str, float], **changes: Any) -> JobConfig:
    calibration = job.calibration_options.model_copy(update=target)
    return job.config.model_copy(
        update={"name": None, "budget": budget, "calibration": calibration, **changes}
    )


def _new_rows(job: StoredJob, request: RecalibrateRequest, storage: Storage) -> list[Example]:
    rows = to_examples(request.examples, job.config.task)
    if request.feedback:
        labelled = storage.predictions.with_targets(job.id, MOST_EXAMPLES - len(rows))
        return rows + [Example(row, *pair) for row, pair in enumerate(labelled, start=len(rows) + 1)]
    # A job's first calibration used the job's own rows.
    return (
        rows
        or storage.calibrations.examples(job.calibration_id or job.id, held_out=True)
        or storage.jobs.examples(job.id, held_out=True)
    )


def _unseen(
    rows: Sequence[Example], seen: Sequence[Example], why: str = ""
) -> tuple[list[Example], list[str]]:
    known = {normalise(example.question.text) for example in seen}
    fresh = [example for example in rows if normalise(example.question.text) not in known]
    dropped = len(rows) - len(fresh)
    return fresh, [f"left out {dropped:,} calibration rows that {why}"] if dropped else []


def _methods(request: EvaluationRequest, job: StoredJob, has_training: bool) -> list[Method]:
    impossible: set[Method] = set() if has_training else set(REWRITING)
    if job.config.objective == "prior":
        impossible.add("best")
    if asked := sorted(impossible.intersection(request.methods or ())):
        raise InvalidInput(f"methods: {asked[0]} needs training examples, and job {job.id} has none")
    return [
        method
        for method in get_args(Method)
        if method in (request.methods or [method]) and method not in impossible
    ]
