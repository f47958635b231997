"""From a request for an evaluation to the run that is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from textual_bayes.errors import InvalidInput
from textual_bayes.evaluation.report import Method
from textual_bayes.jobs import rows
from textual_bayes.jobs.against import new_to, obstacle, version_of, with_calls_to
from textual_bayes.jobs.answering import share_out
from textual_bayes.jobs.estimate import estimate_evaluation
from textual_bayes.jobs.evaluate.phases import EVALUATION, evaluation_questions
from textual_bayes.jobs.fit.submit import digest
from textual_bayes.jobs.labels import label_warnings
from textual_bayes.jobs.rows import LEARNING_ROLES, follow_up_config, leak_warnings
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.config import VotingOptions
from textual_bayes.schemas.evaluations import EvaluationOptions, EvaluationRequest
from textual_bayes.schemas.examples import to_examples
from textual_bayes.serving.connections import Models, check_models
from textual_bayes.storage import Storage
from textual_bayes.storage.records import Draft, StoredJob
from textual_bayes.task.definition import Example

REWRITING: frozenset[Method] = frozenset({"textgrad", "rewrites"})
LONG_METHODS: tuple[Method, ...] = ("posterior", "fixed")


def draft_evaluation(
    request: EvaluationRequest,
    storage: Storage,
    models: Models,
    payer: Payer | None,
    idempotency_key: str | None,
) -> Draft:
    job = storage.jobs.get_succeeded(request.job, "be evaluated")
    other = storage.jobs.get_succeeded(request.against, "be compared") if request.against else None
    _check_fields(request, job, other)
    current = rows.current_rows(job, storage)
    training = rows.with_role(current, *LEARNING_ROLES)
    test = [replace(each, role="test") for each in to_examples(request.examples, job.config.task)]
    if other and not new_to([job, other], test, storage):
        raise InvalidInput(
            "examples: one job or the other has learned from every row, so none can compare them"
        )
    given = to_examples(request.calibration_examples, job.config.task, "calibration_examples", len(test) + 1)
    calibration = [replace(each, role="certify") for each in rows.unseen(given, [*training, *test])]
    warnings = leak_warnings(job, storage, len(given) - len(calibration))
    doubts = label_warnings(job.config, request.examples, is_follow_up=True)
    if given and len(calibration) < rows.fewest_rows(job.config):
        raise InvalidInput(
            "; ".join([f"calibration_examples: {rows.lacking(job.config, calibration)}", *warnings])
        )

    methods, samples = (
        _methods(request, job, bool(rows.with_role(training, "scored"))),
        request.samples or job.config.voting.samples,
    )
    options = EvaluationOptions(
        **request.model_dump(include=set(EvaluationOptions.model_fields))
        | {
            "methods": methods,
            "samples": samples,
            "against": other and other.id,
            "unanswerable": request.unanswerable and not job.config.is_long,
        }
    )
    target = request.model_dump(include={"max_error"}, exclude_none=True)
    config = follow_up_config(
        job, request.budget, target, voting=VotingOptions(samples=samples, early_stop=False)
    )
    check_models(models, config, payer)
    asked = evaluation_questions(options, test, calibration)
    if not any(row.variant == "test" for row in asked):
        raise InvalidInput("examples: every row is unanswerable, so there is nothing to tell them from")
    rewrites = config.sampler.schedule.length if REWRITING.intersection(methods) else 0
    own = [method for method in methods if method != "against"]
    draft = Draft(
        config,
        [*test, *calibration],
        units=EVALUATION.units(baselines=[(0, rewrites)], answer=share_out(len(asked) * len(methods))),
        estimate=estimate_evaluation(config, asked, models, own, rewrites, job.config.voting, job.plan),
        payer=payer,
        idempotency_key=idempotency_key,
        request_digest=idempotency_key and digest(request),
        kind=EVALUATION.name,
        owner=job.id,
        plan=job.plan,
        calibration_id=job.calibration_id,
        options=options,
        warnings=[*warnings, *doubts, *_caveats(job, methods, current, test)],
    )
    return _against(draft, other, [row.example for row in asked], storage, models) if other else draft


def _against(
    draft: Draft, other: StoredJob, asked: Sequence[Example], storage: Storage, models: Models
) -> Draft:
    """Returns the draft of an evaluation that also puts its rows to another job."""
    assert draft.estimate is not None
    budget = draft.config.budget
    check_models(models, other.config.model_copy(update={"budget": budget}), draft.payer, answering_only=True)
    test = rows.with_role(asked, "test")
    cost = with_calls_to(draft.estimate, other, test, models, "answer")
    cost.warnings = budget.shortfalls(cost.calls, cost.tokens, cost.usd)
    seen = rows.count_seen(rows.with_role(draft.examples, "test"), rows.current_rows(other, storage))
    flattery = [f"{other.id} was fitted or calibrated on {seen:,} of these rows, which flatters it"]
    warnings = [*draft.warnings, *flattery * bool(seen)]
    return replace(draft, against=version_of(other), estimate=cost, warnings=warnings)


def _check_fields(request: EvaluationRequest, job: StoredJob, other: StoredJob | None) -> None:
    if other and (reason := obstacle(job.config, other.config)):
        raise InvalidInput(f"against: the jobs cannot be compared, as {reason}")
    if "against" in (request.methods or ()) and not other:
        raise InvalidInput("methods: 'against' stands for another job, which the field `against` must name")
    if request.baseline_prompt and job.config.pipeline:
        raise InvalidInput("baseline_prompt: a pipeline's baselines start from its stages' initial prompts")
    if job.config.is_long and (request.calibration_examples or request.max_error):
        raise InvalidInput("long answers are split at random, and take no calibration_examples or max_error")


def _methods(request: EvaluationRequest, job: StoredJob, has_training: bool) -> list[Method]:
    needs: dict[Method, str] = {} if has_training else dict.fromkeys(REWRITING, "training examples")
    if not job.config.is_scored:
        needs["best"] = "training examples"
    if job.config.is_prompt_alone:
        needs |= dict.fromkeys(["prior", "best", *REWRITING], "constraints")
    if not (request.against or (job.calibration and job.calibration.curve)):
        needs["served"] = "a calibrated confidence"
    if job.config.is_long:
        needs["paraphrase"] = "short answers"
    if impossible := sorted(needs.keys() & set(request.methods or ())):
        raise InvalidInput(f"methods: {impossible[0]} needs {needs[impossible[0]]}, which job {job.id} lacks")
    if request.against:
        wanted = {"served", "against", *(request.methods or ())}
    else:
        usual = LONG_METHODS if job.config.is_long else set(get_args(Method)) - {"fixed", "against"}
        wanted = set(request.methods or usual)
    return [method for method in get_args(Method) if method in wanted and method not in needs]


def _caveats(
    job: StoredJob,
    methods: Sequence[Method],
    examples: Sequence[Example],
    test: Sequence[Example],
) -> Iterator[str]:
    config, sampler = job.config, job.config.sampler
    if seen := rows.count_seen(test, rows.with_role(examples, "shown", "scored")):
        yield f"the chains were fitted on {seen:,} of these rows, which flatters the posterior"
    if "served" in methods and (seen := rows.count_seen(test, rows.with_role(examples, "fit", "certify"))):
        yield f"the job was calibrated on {seen:,} of these rows, which flatters `served`"
    if copies := len(test) - len(rows.unseen(test, [])):
        yield f"{copies:,} rows repeat a question, so the intervals are too narrow"
    if "best" in methods and config.has_noisy_scores:
        yield "`best` is picked by a noisy likelihood, so it may only be the luckiest prompt"
    if config.answer_model.temperature == 0 and {"fixed", "cot", "textgrad", "best"}.intersection(methods):
        yield "at temperature 0, one prompt gives one answer every time, which handicaps those baselines"
    if "cot" in methods and config.answer_model.is_local and sampler.likelihood != "reasoned":
        yield "the local model reasons only under the `reasoned` likelihood, so here `cot` answers at once"
