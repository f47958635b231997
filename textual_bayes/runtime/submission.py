"""From a posted job to the one that is stored: defaults chosen, and rows set aside."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence

from textual_bayes.ensemble.normalise import as_number, normalise
from textual_bayes.keys import Key
from textual_bayes.sampler.state import MoveName
from textual_bayes.schemas.requests import JobConfig, JobSpec
from textual_bayes.storage.jobs import Draft
from textual_bayes.task import AnswerType, Example, Question

# Feedback is seldom accepted in an exact step, so it does most of its work in warm-up. There, a hosted
# critic writes whole prompts; a local one writes no better than the prior, and takes three times as long.
MOVES: dict[MoveName, float] = {"regrow": 4, "guided": 1}
LOCAL_WARMUP_MOVES: dict[MoveName, float] = {"regrow": 3, "rewrite": 1}
HOSTED_WARMUP_MOVES: dict[MoveName, float] = {"hosted": 2, "regrow": 1}


def draft_job(spec: JobSpec, idempotency_key: str | None = None) -> Draft:
    config = _with_defaults(spec)
    examples = [
        Example(row, Question(example.input, example.context or None), tuple(example.target))
        for row, example in enumerate(spec.examples, start=1)
    ]
    held_out = _hold_out(Key((config.sampler.seed, "split")), examples, config.calibration.fraction)
    inexact_reason = _inexact_reason(config, training_rows=len(examples) - len(held_out))
    return Draft(
        config, examples, held_out, inexact_reason, idempotency_key, idempotency_key and _digest(spec)
    )


def _with_defaults(spec: JobSpec) -> JobConfig:
    default_warmup = LOCAL_WARMUP_MOVES if spec.models.critic.is_local else HOSTED_WARMUP_MOVES
    moves = {
        "moves": spec.sampler.moves or MOVES,
        "warmup_moves": spec.sampler.warmup_moves or spec.sampler.moves or default_warmup,
    }
    fields = {name: getattr(spec, name) for name in JobConfig.model_fields}
    return JobConfig(
        **fields | {"answer_type": _answer_type(spec), "sampler": spec.sampler.model_copy(update=moves)}
    )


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
