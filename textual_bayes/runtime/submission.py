"""From a posted job to the one that is stored: defaults chosen, and rows set aside."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence

from textual_bayes.ensemble.normalise import as_number, normalise
from textual_bayes.errors import Conflict
from textual_bayes.keys import Key
from textual_bayes.models import Models
from textual_bayes.runtime.caps import check_models
from textual_bayes.runtime.estimation import estimate
from textual_bayes.sampler.state import MoveName
from textual_bayes.schemas.posterior import Posterior
from textual_bayes.schemas.requests import ExtendRequest, JobConfig, JobSpec
from textual_bayes.storage.jobs import Draft
from textual_bayes.storage.records import Payer, StoredJob
from textual_bayes.task import AnswerType, Example, Question
from textual_bayes.validation import parse

# Feedback is seldom accepted in an exact step, so it does most of its work in warm-up. There, a hosted
# critic writes whole prompts; a local one writes no better than the prior, and takes three times as long.
MOVES: dict[MoveName, float] = {"regrow": 4, "guided": 1}
LOCAL_WARMUP_MOVES: dict[MoveName, float] = {"regrow": 3, "rewrite": 1}
HOSTED_WARMUP_MOVES: dict[MoveName, float] = {"hosted": 2, "regrow": 1}


def draft_job(
    spec: JobSpec, models: Models, payer: Payer | None = None, idempotency_key: str | None = None
) -> Draft:
    check_models(models, spec.models, spec.budget, payer)
    config = _with_defaults(spec)
    examples = [
        Example(row, Question(example.input, example.context or None), tuple(example.target))
        for row, example in enumerate(spec.examples, start=1)
    ]
    held_out = _hold_out(Key((config.sampler.seed, "split")), examples, config.calibration.fraction)
    training = [example for example in examples if example.row not in held_out]
    return Draft(
        config,
        examples,
        held_out,
        inexact_reason=_inexact_reason(config, len(training)),
        estimate=estimate(config, training, models),
        payer=payer,
        idempotency_key=idempotency_key,
        request_digest=idempotency_key and _digest(spec),
    )


def draft_extension(
    parent: StoredJob,
    training: Sequence[Example],
    request: ExtendRequest,
    models: Models,
    payer: Payer | None,
) -> Draft:
    if not training:
        raise Conflict(f"job {parent.id} was imported, so it has no examples or chains to go on with")
    fields = parent.config.model_dump() | request.model_dump(exclude={"steps"}, exclude_none=True)
    fields["budget"] = request.budget or parent.config.budget
    fields["sampler"]["steps"] += request.steps
    config = parse(JobConfig, fields)
    check_models(models, config.models, config.budget, payer)
    cost = estimate(config, training, models, more_steps=request.steps)
    return Draft(config, inexact_reason=_inexact_reason(config, len(training)), estimate=cost, payer=payer)


def draft_import(posterior: Posterior, models: Models) -> Draft:
    models.check({"answer": posterior.config.models.answer})  # It will only ever answer.
    return Draft(_with_moves(posterior.config), inexact_reason=posterior.inexact_reason)


def _with_defaults(spec: JobSpec) -> JobConfig:
    fields = {name: getattr(spec, name) for name in JobConfig.model_fields}
    return _with_moves(JobConfig(**fields | {"answer_type": _answer_type(spec)}))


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
    targets = (target for example in spec.examples for target in example.target)
    return "number" if all(as_number(target) is not None for target in targets) else "text"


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


def _digest(spec: JobSpec) -> str:
    given = spec.model_dump(mode="json", exclude_unset=True)
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
