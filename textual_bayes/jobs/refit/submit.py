"""From a request for a refit to the draft of the new job, with its estimate and its warnings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.calibration.learning import in_asking_order
from textual_bayes.common.validation import parse
from textual_bayes.errors import Conflict, InvalidInput, NotFound
from textual_bayes.jobs.against import obstacle, version_of, with_calls_to
from textual_bayes.jobs.estimate import estimate_recalibration
from textual_bayes.jobs.fallback import fallback_warnings
from textual_bayes.jobs.fit.defaults import suits_structured_output, with_moves
from textual_bayes.jobs.fit.submit import digest, draft_fit
from textual_bayes.jobs.labels import label_warnings
from textual_bayes.jobs.refit.additions import gather
from textual_bayes.jobs.refit.comparing import LIVE, Contest
from textual_bayes.jobs.refit.reuse import Change
from textual_bayes.jobs.refit.rows import FEW_PICKED, Additions, Rows, add_rows, rows_to_ask
from textual_bayes.jobs.roles import asked_rows, can_be_learned_from, learning_key, rows_for_promises
from textual_bayes.jobs.rows import count_questions, current_rows, fewest_rows, lacking, unseen, with_role
from textual_bayes.models.budgets import Payer
from textual_bayes.sampler.state import PRIOR_MOVES
from textual_bayes.schemas.config import JobConfig
from textual_bayes.schemas.jobs import Refit, RefitRequest
from textual_bayes.serving.connections import NO_SURROGATE, Models, check_models
from textual_bayes.storage import Storage
from textual_bayes.storage.records import PROMISES, Draft, Plan, StoredJob
from textual_bayes.task.definition import Example

IMPORTED = (
    "was imported without its labelled rows, which a refit starts from. Refit it on the server that made it, "
    "or fit a new job on those rows. Here, it can only be recalibrated on new rows or on feedback"
)


def draft_refit(
    job_id: str,
    request: RefitRequest,
    storage: Storage,
    models: Models,
    payer: Payer | None = None,
    idempotency_key: str | None = None,
) -> Draft:
    parent = storage.jobs.get_succeeded(job_id, "be refitted", by_name=False)
    if storage.jobs.is_imported(parent.id):
        raise Conflict(f"job {parent.id} {IMPORTED}")
    old = current_rows(parent, storage)
    new, doubts = gather(parent, old, request, storage)
    config, rows = _with_rows(_settings(parent, request), old, new)
    if parent.alarm:
        _check_fresh_rows(parent, config, rows, doubts)

    change, is_taught_by_chains = Change(parent, config, models), config.is_scored and not config.is_learned
    keeps = change.keeps_samples(has_rows_to_score=is_taught_by_chains and bool(rows.teaching))
    rows = rows.for_chains(config) if is_taught_by_chains and not keeps else rows
    if keeps:
        config = config.model_copy(update={"sampler": config.sampler.model_copy(update={"max_steps": None})})
    _check_models(config, models, payer, keeps)
    warnings = [
        *label_warnings(config, request.examples, is_follow_up=True),
        *doubts,
        *_request_warnings(change, request),
        *_row_warnings(config, rows),
        *fallback_warnings(config),
    ]
    draft = replace(
        draft_fit(config, rows.examples, models, payer, None, warnings),
        parent=parent.id,
        plan=_plan(change, old, rows.examples, storage),
        inherited=PROMISES,
        corrections=tuple(sorted(rows.barred.union(parent.corrections or ()))),
        refit=Refit(
            teaching_rows=len(rows.teaching),
            certifying_rows=len(rows.certifying),
            relabelled_rows=len(rows.relabelled),
            after_alarm=new.has_drifted,
            kept_samples=keeps,
        ),
        idempotency_key=idempotency_key,
        request_digest=idempotency_key and f"{parent.id} {digest(request)}",
    )
    draft = _without_sampling(draft, change, rows, storage) if keeps else draft
    if draft.estimate and unseen(new.sample, old):
        draft.estimate.warnings.append(
            f"new examples may certify {'the' if config.calibration.promises else 'a later'} bound, "
            "so they must be a random sample of your inputs. "
            "If you picked them, as with abstentions, refit with teach_only (--teach-only)"
        )
    return _with_comparison(draft, _live_job(parent, config, storage), storage, models)


def _check_fresh_rows(parent: StoredJob, config: JobConfig, rows: Rows, doubts: Sequence[str]) -> None:
    """Refuses a refit that could only certify a broken bound again, on the rows that it has outlived."""
    fresh = unseen(rows.certifying, [])
    if lack := lacking(config, fresh):
        more = max(1, max(fewest_rows(config), rows_for_promises(config, fresh)) - len(fresh))
        refusal = (
            f"the bound of {parent.id} looks broken, so only new random rows can certify a refit, "
            f"and {lack}. Review at least {more:,} more inputs of its audit and refit with feedback, "
            "or bring a file of recent inputs that were drawn at random"
        )
        raise InvalidInput("; ".join([refusal, *doubts]))


def _settings(parent: StoredJob, request: RefitRequest) -> JobConfig:
    """Returns the parent's settings, with the bound that is now in force and the models that were given."""
    old, given = parent.config, request.models
    changes = {
        "name": request.name or old.name,
        "promote": False if request.promote is None and parent.has_users_labels else request.promote,
        "budget": request.budget or old.budget,
        "calibration": parent.calibration_options,
        "models": dict(old.models) | {role: getattr(given, role) for role in given.model_fields_set},
    }
    config = parse(JobConfig, dict(old) | changes)
    if old.decider and old.answer_model.is_local != config.answer_model.is_local:
        config = config.model_copy(update={"structured_output": suits_structured_output(config)})
    moves = {
        move for move, weight in [*old.sampler.moves.items(), *old.sampler.warmup_moves.items()] if weight
    }
    if config.has_hosted_prior and not moves <= set(PRIOR_MOVES):  # The others need token probabilities.
        sampler = config.sampler.model_copy(update={"moves": {}, "warmup_moves": {}})
        config = with_moves(config.model_copy(update={"sampler": sampler}))
    return config


def _with_rows(config: JobConfig, old: Sequence[Example], new: Additions) -> tuple[JobConfig, Rows]:
    """Returns the rows, and the settings with the decider that they allow."""
    # A plain vote was no choice if the job had too few rows for more, or is from the first release.
    had_no_choice = count_questions(old) < 2 * FEWEST_ROWS or (
        config.decider is None and config.calibration.fraction != 0
    )
    if config.is_learned or (had_no_choice and config.objective == "labels" and new):
        learned = _learned(config)
        rows = add_rows(learned, old, new)
        is_ample = config.is_learned or count_questions(rows.examples) >= 2 * FEWEST_ROWS
        if is_ample and can_be_learned_from(rows.examples):
            return learned, rows
    config = config.model_copy(update={"decider": config.decider and "agreement"})
    return config, add_rows(config, old, new)


def _learned(config: JobConfig) -> JobConfig:
    if config.is_learned:
        return config
    calibration = config.calibration.model_copy(update={"fraction": config.calibration.fraction or 0.5})
    changes = {"decider": "learned", "demonstrations": config.demonstrations or 0, "calibration": calibration}
    return config.model_copy(update=changes)


def _check_models(config: JobConfig, models: Models, payer: Payer | None, keeps_samples: bool) -> None:
    check_models(models, config, payer, answering_only=keeps_samples)
    places = config.model_places(answering_only=True)
    local = [f"{place} is 'local'" for place, model in places.items() if model.is_local]
    uses = [each for each in config.surrogate_uses() if each in local or not keeps_samples]
    if uses and not models.has_surrogate:
        raise InvalidInput(f"{uses[0]}, but {NO_SURROGATE}")


def _plan(change: Change, old: Sequence[Example], examples: Sequence[Example], storage: Storage) -> Plan:
    """Returns the parent's plan, which the first phase renews or replaces, with the rows to ask."""
    parent, config = change.parent, change.config
    assert parent.plan is not None, "it has succeeded"
    plan = replace(parent.plan, own_format=None, refused=()) if change.alters_replies else parent.plan
    if not config.is_learned:
        return replace(plan, asked=())
    if plan.plain is None:  # A plain vote had no need of one.
        [sample] = storage.steps.posterior(parent.id, parent.config.sampler).voters(1)
        initial = {name: prompt.text for name, prompt in plan.initial_prompts.items()}
        plan = replace(plan, plain={**sample.prompts, **initial})
    heard = in_asking_order(learning_key(config), old, plan.asked)[: asked_rows(parent.config, old)]
    newest = max((each.row for each in old), default=0)
    return replace(plan, asked=rows_to_ask(config, examples, heard, newest))


def _without_sampling(draft: Draft, change: Change, rows: Rows, storage: Storage) -> Draft:
    """Returns the draft of a refit that has its parent's samples, and so skips the phases that make them."""
    config, parent, whole = draft.config, change.parent, draft.estimate
    assert whole is not None
    assert draft.plan is not None
    skipped = {"sample", "summarise"} | (set() if change.alters_replies and config.prompt else {"pilot"})
    asked = set(draft.plan.asked)
    stored = sum(row in asked for _, row in change.stored_replies(draft.examples, storage))
    examples = draft.examples if config.is_learned else with_role(draft.examples, "certify")
    cost = estimate_recalibration(config, examples, change.models, draft.plan, stored)
    cost.thousand_predictions = whole.thousand_predictions
    cost.warnings += [each for each in whole.warnings if not each.startswith(("budget.", "the budget"))]

    reasons, warnings = [storage.jobs.describe(parent.id).inexact_reason], []
    if change.alters_scores and config.is_scored:
        reasons.append("the prompts were sampled for another model than the one that now answers")
    if with_role(rows.relabelled, "shown", "scored"):
        reasons.append("some rows that the chains saw have been relabelled since")
    if change.lost_writer and not config.is_prompt_alone:
        warnings.append(
            f"{change.lost_writer} still has the role of critic or prior, so the job keeps its parent's "
            "prompts and does not call it. To sample new prompts, replace those models too"
        )
    cost.warnings += warnings
    return replace(
        draft,
        units=[unit for unit in draft.units if unit[0] not in skipped],
        estimate=cost,
        inexact_reason="; ".join(dict.fromkeys("; ".join(filter(None, reasons)).split("; "))) or None,
        warnings=[*draft.warnings, *warnings],
    )


def _live_job(parent: StoredJob, config: JobConfig, storage: Storage) -> StoredJob:
    """Returns the job that has the refit's name, or else its parent."""
    with suppress(NotFound):
        return storage.jobs.get(config.name or parent.id)
    return parent


def _with_comparison(draft: Draft, live: StoredJob, storage: Storage, models: Models) -> Draft:
    assert draft.estimate is not None
    assert draft.plan is not None
    contest = Contest({}, [])
    if not obstacle(draft.config, live.config):
        contest = Contest.of(draft.examples, draft.plan.asked, draft.corrections or (), live, storage)
    cost = draft.estimate
    if contest.due:
        cost = with_calls_to(cost, live, contest.due, models, "compare", LIVE)
    units = [*draft.units, *(("compare", *part) for part in contest.units), ("report", 0, 0)]
    return replace(draft, against=version_of(live), units=units, estimate=cost)


def _request_warnings(change: Change, request: RefitRequest) -> Iterator[str]:
    parent, config = change.parent, change.config
    if parent.alarm:
        yield f"the bound of {parent.id} looks broken, so its rows now only teach, and new ones certify"
    if "answer" in request.models.model_fields_set and config.stages[-1].model:
        yield "the last stage names its own model, so models.answer does not replace it"
    if config.is_learned and not parent.config.is_learned:
        yield f"{parent.id} answers by a plain vote, but there are now enough rows to learn a decider"
    if parent.has_users_labels and request.promote is None:
        yield "your labels are of the first job's claims: label this one's, and then promote it"


def _row_warnings(config: JobConfig, rows: Rows) -> Iterator[str]:
    if rows.withheld:
        yield f"left out {rows.withheld:,} corrections, since their questions are among the certify rows"
    if not config.is_learned and (idle := len(with_role(rows.teaching, "fit"))):
        yield f"{idle:,} new rows teach it nothing, as a plain vote learns only from rows that chains score"
    is_skewed = rows.corrections > FEW_PICKED * len(rows.examples)
    if is_skewed and config.is_learned and not with_role(rows.examples, "certify"):
        yield (
            f"its accuracy and confidence are measured on rows that include {rows.corrections:,} "
            "corrections. If those are harder than most inputs, the job is better than it says"
        )
