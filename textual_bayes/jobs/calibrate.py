"""Calibrating a job: in the last phases of its fit, in a later run of its own, or from labelled claims."""

from collections.abc import Sequence
from dataclasses import replace

from textual_bayes.calibration.attempts import Attempt, Claim
from textual_bayes.calibration.decider import FEWEST_ROWS, Calibration, Conditions
from textual_bayes.calibration.tiers import with_tiers
from textual_bayes.common.seeds import Key
from textual_bayes.errors import InvalidInput
from textual_bayes.evaluation.questions import AskedRow
from textual_bayes.evaluation.report import Method
from textual_bayes.factuality.claims import describe_troubles
from textual_bayes.factuality.conformal import calibrate_claims
from textual_bayes.jobs import rows
from textual_bayes.jobs.answering import answer_rows, share_out, stored_answers
from textual_bayes.jobs.estimate import estimate_recalibration, usual_replies
from textual_bayes.jobs.feedback import feedback_bias
from textual_bayes.jobs.labels import label_warnings, never_predicted
from textual_bayes.jobs.learning import choose_committee
from textual_bayes.jobs.review import checked_rows
from textual_bayes.jobs.roles import can_be_learned_from, split_again, unquoted, with_labels
from textual_bayes.jobs.rows import LEARNING_ROLES, follow_up_config, leak_warnings
from textual_bayes.jobs.runs import RunKind, Slice
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.calibrations import RecalibrateRequest
from textual_bayes.schemas.claims import CalibrateClaimsRequest
from textual_bayes.schemas.config import JobConfig
from textual_bayes.schemas.examples import MOST_EXAMPLES, to_examples
from textual_bayes.serving.claims import not_long_answers
from textual_bayes.serving.connections import Models, check_models
from textual_bayes.storage import Storage
from textual_bayes.storage.calibrations import store_recalibration
from textual_bayes.storage.predictions import Reported
from textual_bayes.storage.records import PROMISES, Draft, StoredDecider, StoredJob
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Example, Question

_BARRED = "cannot certify, as they were picked or are out of date, or many were relabelled: bring new rows"
_SELECTED = (
    "feedback calibrates truly only if it comes for a random share of all predictions, abstentions included"
)


def answer_held_out(slice_: Slice) -> bool:
    """Puts the calibration rows to the job, as `/predict` will put its questions."""
    job, config, stored = slice_.job, slice_.job.config, slice_.storage.deciders.get(slice_.job.id)
    prompts = slice_.storage.steps.posterior(job.owner or job.id, config.sampler)
    ensemble = slice_.assembly.served(prompts, decider=stored.decider if stored else None)
    key = Key((config.sampler.seed, "calibrate"))

    async def ask(row: AskedRow, method: Method) -> Attempt:
        return await ensemble.attempt(key.fold(row.variant, row.example.row), row.example)

    held_out = [AskedRow("calibration", example) for example in slice_.examples("certify")]
    return answer_rows(slice_, held_out, ["posterior"], ask)


def fit_calibration(slice_: Slice) -> Calibration:
    """Returns the calibration that the run's stored answers give."""
    config, answers = slice_.job.config, stored_answers(slice_)
    if config.is_long:
        served = [answer for answer in answers if answer.error is None]
        models = filter(None, (answer.model for answer in served))
        claims, guarantee = [answer.claims for answer in served], config.calibration.guarantee
        result = calibrate_claims(
            claims, config.voting.rule, guarantee, models, failed=len(answers) - len(served)
        )
        summary = " ".join([result.summary, *describe_troubles(served)])
        return replace(
            result, summary=summary, conditions=Conditions.of_all(each.conditions for each in served)
        )
    examples, stored = slice_.examples(), slice_.storage.deciders.get(slice_.job.id)
    if stored and stored.checked and slice_.job.refit and slice_.job.refit.after_alarm:
        # Its fit rows are mostly out of date, and would set the curve and the search for easier inputs.
        stored = StoredDecider(stored.decider, replace(stored.checked, curve=None))
    result = certify(config, examples, answers, stored)
    if stored and config.choices:  # A learned decider has checked its choices, on more rows.
        return result
    return replace(result, warnings=(*result.warnings, *never_predicted(config, examples, answers)))


def certify(
    config: JobConfig, examples: Sequence[Example], attempts: Sequence[Attempt], stored: StoredDecider | None
) -> Calibration:
    """Returns the calibration that attempts at the certify rows give. They are not made if too few."""
    from textual_bayes.calibration.fields import rare_fields, with_fields  # SciPy takes a second to import.
    from textual_bayes.calibration.fitting import calibrate, uncalibrated

    others, held_out = rows.with_role(examples, *LEARNING_ROLES), rows.with_role(examples, "certify")
    rule, promises = config.voting.rule, config.calibration.promises
    checked, search = (stored.checked, stored.search) if stored else (None, None)
    if len(held_out) >= FEWEST_ROWS:
        result = calibrate(attempts, rule, promises, [each.targets for each in held_out], checked, search)
        if isinstance(answer_type := config.task.answer_type, Structured):
            targets = [example.targets[0] for example in others]
            rare = rare_fields(answer_type, targets, len(held_out), result.bound) if result.bound else []
            result = with_fields(result, attempts, rare, checked)
        # A decider's own fit rows have set its curve, so these rows set nothing but the thresholds.
        if checked and checked.curve and result.curve:
            result = replace(result, curve=checked.curve)
        return with_tiers(result, attempts, config.tier_models) if result.cascade else result
    if checked is None:
        result = uncalibrated(len(held_out), rule, promises.bound)
        if held_out:
            return result
        return replace(result, summary=f"Not calibrated. {rows.lacking_in_fit(config, examples)}.")
    if not promises:
        return checked
    summary = f"{checked.summary} There is no bound. {rows.lacking(config, held_out)}."
    return replace(checked, summary=summary, rows_needed=checked.rows + 1)


def _recalibrate(slice_: Slice) -> bool:
    run, result = slice_.job, fit_calibration(slice_)
    # Version 0.1's command sends true unasked, and relies on a result of too few rows being held back.
    promote = None if run.config.promote and result.rows < result.rows_needed else run.config.promote
    return slice_.finish(lambda connection: store_recalibration(connection, run.id, result, promote))


RECALIBRATION = RunKind(
    "calibration",
    {"committee": choose_committee, "answer": answer_held_out, "calibrate": _recalibrate},
    answers_only=True,
)


def draft_recalibration(
    job: StoredJob, request: RecalibrateRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    target = request.model_dump(include={"delta", "alpha", "required_fraction"}, exclude_none=True)
    target |= request.model_dump(include={"max_error", "max_miss"}, exclude_unset=True)
    config = follow_up_config(job, request.budget, target, promote=request.promote)
    room = MOST_EXAMPLES - len(request.examples)
    reported = _feedback(job, config, storage, room) if request.feedback else []
    given, current = _new_rows(job, request, reported), rows.current_rows(job, storage)
    brought = rows.unseen(given or [], [])
    can_learn = config.is_learned and not storage.jobs.is_imported(job.id)
    # Rows that the decider was fitted on can certify only one that is learned again without them.
    if can_learn and (
        given is None or rows.count_seen(brought, rows.with_role(current, "fit")) >= FEWEST_ROWS
    ):
        examples, warnings = split_again(config, with_labels(config, current, given or []), job)
        if rows.with_role(examples, "certify"):
            examples = rows.after(examples, _recurrences(reported, examples))
        kept, relearns = None, can_be_learned_from(examples)
    else:
        seen = rows.with_role(current, *LEARNING_ROLES)
        if given is None:  # These have been sifted once, and any copies among them stand for traffic.
            fresh = offered = rows.with_role(current, "certify")
        else:
            offered = given
            fresh = [replace(each, role="certify") for each in unquoted(config, rows.unseen(given, seen))]
            fresh = rows.after(fresh, _recurrences(reported, fresh))
        # A decider's rows stay with it, so that no later calibration takes them for new ones.
        examples = rows.after(seen, fresh) if config.is_learned else fresh
        warnings = leak_warnings(job, storage, len(offered) - len(fresh))
        kept, relearns = storage.deciders.served_by(job), False

    held_out = rows.with_role(examples, "certify")
    if config.calibration.max_miss and not (kept or relearns):
        raise InvalidInput(
            f"max_miss needs a learned decider, which job {job.id} lacks the rows or settings for"
        )
    lacking = rows.lacking(config, rows.unseen(held_out, []))
    if lacking and (config.calibration.promises or not relearns):
        if job.corrections and not given:
            warnings.append(f"{len(job.corrections):,} of the job's rows {_BARRED}")
        raise InvalidInput("; ".join([lacking, *warnings]))
    check_models(models, config, payer, RECALIBRATION.answers_only)
    warnings += label_warnings(config, request.examples, is_follow_up=True)
    warnings += rows.stale_warnings(job) if given is None else []
    committee = [(0, usual_replies(config, examples))] if relearns else []
    return Draft(
        config,
        examples,
        units=RECALIBRATION.units(committee=committee, answer=share_out(len(held_out))),
        estimate=estimate_recalibration(config, examples if relearns else held_out, models, job.plan),
        payer=payer,
        kind=RECALIBRATION.name,
        owner=job.id,
        plan=job.plan,
        inherited=[promise for promise in PROMISES if promise not in target],
        warnings=[*warnings, _feedback_warning(reported)] if request.feedback else warnings,
        decider=StoredDecider(
            kept, replace(job.calibration, curve=None), checked_rows=checked_rows(job, storage)
        )
        if kept and job.calibration
        else None,
    )


def _feedback(job: StoredJob, config: JobConfig, storage: Storage, limit: int) -> list[Reported]:
    """Returns the audit if it is large enough, or else all feedback, unless that is plainly not random."""
    reported = storage.predictions.with_targets(job.id, limit)
    audit = [each for each in reported if each.audited]
    audited = rows.unseen([Example(1, each.question, each.targets) for each in audit], [])
    lacking = rows.lacking(config, audited)
    if bias := feedback_bias(job, storage, audit_only=not lacking):
        remedy = (
            f"Review more of the audit, which is random ({lacking})"
            if lacking
            else "The audit is only as random as what the job was asked. Bring a file of random inputs"
        )
        raise InvalidInput(
            f"feedback: it is not a random sample, so it cannot calibrate: {bias}. "
            f"{remedy}, or refit the job, which learns from any feedback"
        )
    return reported if lacking else audit


def _feedback_warning(reported: Sequence[Reported]) -> str:
    if reported and all(each.audited for each in reported):
        return (
            f"only the audit's {len(reported):,} predictions were used, as other feedback may not be random"
        )
    return _SELECTED


def _recurrences(reported: Sequence[Reported], examples: Sequence[Example]) -> list[Example]:
    """Returns the certify rows that feedback adds to `examples`, which hold each question once.

    The alarm counts every prediction, so the bound must too. A question that the job was fitted on counts
    only where it was answered wrongly, so that replaying the job's own rows cannot flatter it.
    """
    certified = set(map(rows.question_key, rows.with_role(examples, "certify")))
    unmatched, more = set(certified), list[Example]()
    for each in reported:
        example = Example(len(more) + 1, each.question, each.targets, "certify")
        if (key := rows.question_key(example)) in unmatched:
            unmatched.remove(key)
        elif key in certified or not each.correct:
            more.append(example)
    return more


def _new_rows(
    job: StoredJob, request: RecalibrateRequest, reported: Sequence[Reported]
) -> list[Example] | None:
    """Returns the rows that a request brings, or None if it asks for those of the current calibration."""
    given = to_examples(request.examples, job.config.task)
    if request.feedback:
        numbered = enumerate(reported, start=len(given) + 1)
        return given + [Example(row, each.question, each.targets) for row, each in numbered]
    if not given and job.has_users_labels:
        raise InvalidInput("this calibration is from your labels: send them to /claims/calibrate again")
    return given or None


def calibrate_from_labels(job: StoredJob, request: CalibrateClaimsRequest, storage: Storage) -> str:
    """Stores a calibration from claims that are already scored and labelled, and returns its id."""
    if not job.config.is_long:
        raise not_long_answers(job.id)
    rule = job.config.voting.rule
    for index, answer in enumerate(request.answers):
        if any(abs(claim.score) > rule.samples for claim in answer.claims):
            raise InvalidInput(
                f"answers[{index}] has a score beyond ±{rule.samples}, so this job did not give it: "
                "a threshold holds only for the scores of its own job"
            )
    named = [
        Example(index, Question(answer.input, answer.context or None), ())
        for index, answer in enumerate(request.answers)
        if answer.input
    ]
    fresh = {example.row for example in rows.unseen(named, storage.jobs.examples(job.id, *LEARNING_ROLES))}
    usable = [answer for index, answer in enumerate(request.answers) if index in fresh or not answer.input]
    warnings = leak_warnings(job, storage, len(request.answers) - len(usable))
    if not usable:
        raise InvalidInput("answers: the chains saw every one of these questions, so none can calibrate")

    given = request.model_dump(include={"alpha", "required_fraction"}, exclude_none=True)
    result = calibrate_claims(
        [[Claim(claim.text, claim.score, claim.correct) for claim in answer.claims] for answer in usable],
        rule,
        replace(job.calibration_options.guarantee, **given, labelled_by=request.labelled_by),
        models=filter(None, (answer.model for answer in usable)),
    )
    return storage.calibrations.add(job, result, request.promote, warnings)
