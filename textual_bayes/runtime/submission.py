"""From a posted job to the one that is stored: defaults chosen, and rows set aside."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from textual_bayes.ensemble.calibration import FEWEST_ROWS, shortfall
from textual_bayes.ensemble.normalise import as_number, normalise
from textual_bayes.errors import Conflict
from textual_bayes.keys import Key
from textual_bayes.models import Models
from textual_bayes.runtime.caps import check_models
from textual_bayes.runtime.estimation import estimate
from textual_bayes.sampler.state import MoveName
from textual_bayes.schemas.examples import to_examples
from textual_bayes.schemas.posterior import Posterior
from textual_bayes.schemas.requests import ExtendRequest, JobConfig, JobSpec
from textual_bayes.storage import Storage
from textual_bayes.storage.drafts import Draft
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import AnswerType, Example
from textual_bayes.validation import parse

# Feedback is seldom accepted in an exact step, so it does most of its work in warm-up. There, a hosted
# critic writes whole prompts; a local one writes no better than the prior, and takes three times as long.
MOVES: dict[MoveName, float] = {"regrow": 4, "guided": 1}
LOCAL_WARMUP_MOVES: dict[MoveName, float] = {"regrow": 3, "rewrite": 1}
HOSTED_WARMUP_MOVES: dict[MoveName, float] = {"hosted": 2, "regrow": 1}
PRIOR_SAMPLER = {"warmup": 0, "steps": 10, "moves": {"redraw": 1}}
MOST_HELD_OUT = 1000
"""By default. Each row costs a prediction, and more add little."""


def draft_job(
    spec: JobSpec, models: Models, payer: Payer | None = None, idempotency_key: str | None = None
) -> Draft:
    check_models(models, spec.models, spec.budget, payer)
    config = _with_defaults(spec)
    examples = to_examples(spec.examples, config.task)
    if config.objective == "prior":
        held_out = {example.row for example in examples}
    else:
        held_out = _hold_out(Key((config.sampler.seed, "split")), examples, config.calibration.fraction or 0)
    training = [example for example in examples if example.row not in held_out]
    return replace(
        _draft(config, training, [example for example in examples if example.row in held_out], models),
        examples=examples,
        held_out=held_out,
        payer=payer,
        idempotency_key=idempotency_key,
        request_digest=idempotency_key and digest(spec),
    )


def draft_extension(
    parent: StoredJob, request: ExtendRequest, storage: Storage, models: Models, payer: Payer | None
) -> Draft:
    if not storage.jobs.describe(parent.id).progress.total:
        raise Conflict(f"job {parent.id} was imported, so it has no examples or chains to go on with")
    fields = parent.config.model_dump() | request.model_dump(exclude={"steps"}, exclude_none=True)
    fields["budget"] = request.budget or parent.config.budget
    fields["calibration"] = parent.calibration_options
    fields["sampler"]["steps"] += request.steps
    config = parse(JobConfig, fields)
    check_models(models, config.models, config.budget, payer)
    training, held_out = storage.jobs.examples(parent.id), storage.jobs.examples(parent.id, held_out=True)
    return replace(_draft(config, training, held_out, models, request.steps), payer=payer)


def draft_import(posterior: Posterior, models: Models) -> Draft:
    models.check({"answer": posterior.config.models.answer})  # It will only ever answer.
    return Draft(_with_moves(posterior.config), inexact_reason=posterior.inexact_reason)


def _draft(
    config: JobConfig,
    training: Sequence[Example],
    held_out: Sequence[Example],
    models: Models,
    more_steps: int | None = None,
) -> Draft:
    asked = held_out if len(held_out) >= FEWEST_ROWS else []  # Fewer would be paid for, and give nothing.
    cost, bound = estimate(config, training, asked, models, more_steps), config.calibration.bound
    if (held_out or bound) and (lacking := shortfall(len(held_out), bound)):
        cost.warnings.append(lacking)
    return Draft(
        config, questions=len(asked), inexact_reason=_inexact_reason(config, len(training)), estimate=cost
    )


def _with_defaults(spec: JobSpec) -> JobConfig:
    fields = {name: getattr(spec, name) for name in JobConfig.model_fields}
    fields["answer_type"] = _answer_type(spec)
    if spec.objective == "prior":
        given = spec.sampler.model_dump(exclude_unset=True)
        fields["sampler"] = PRIOR_SAMPLER | given
    elif spec.calibration.fraction is None:
        fields["calibration"] = spec.calibration.model_copy(
            update={"fraction": _fraction(len(spec.examples))}
        )
    return _with_moves(parse(JobConfig, fields))


def _fraction(rows: int) -> float:
    return min(0.5, MOST_HELD_OUT / rows) if rows >= 2 * FEWEST_ROWS else 0


def _with_moves(config: JobConfig) -> JobConfig:
    options = config.sampler
    default_warmup = LOCAL_WARMUP_MOVES if config.models.critic.is_local else HOSTED_WARMUP_MOVES
    moves = {
        "moves": options.moves or MOVES,
        "warmup_moves": options.warmup_moves or options.moves or default_warmup,
    }
    return config.model_copy(update={"sampler": options.model_copy(update=moves)})


def _answer_type(spec: JobSpec) -> AnswerType:
    if spec.answer_type or spec.choices:
        return spec.answer_type or "choice"
    targets = [target for example in spec.examples for target in example.target]
    return "number" if targets and all(as_number(target) is not None for target in targets) else "text"


def _hold_out(key: Key, examples: Sequence[Example], fraction: float) -> set[int]:
    """Copies of one question stay on one side, and the chains keep at least one question."""
    if not fraction:
        return set()
    copies: defaultdict[str, list[int]] = defaultdict(list)
    for example in examples:
        copies[normalise(example.question.text)].append(example.row)
    held_out: set[int] = set()
    for rows in key.random().sample(list(copies.values()), len(copies) - 1):
        if len(held_out) >= round(fraction * len(examples)):
            break
        held_out.update(rows)
    return held_out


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
