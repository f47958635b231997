"""The defaults that depend on the rest of a job. They are filled in on submission, and stored."""

from typing import Any

from textual_bayes.ensemble.normalise import as_number
from textual_bayes.runtime.rows import fewest_rows
from textual_bayes.sampler.state import MoveName
from textual_bayes.schemas.requests import JobConfig, JobSpec
from textual_bayes.task import AnswerType
from textual_bayes.validation import parse

# Feedback is seldom accepted in an exact step, so it does most of its work in warm-up. There, a hosted
# critic writes whole prompts; a local one writes no better than the prior, and takes three times as long.
MOVES: dict[MoveName, float] = {"regrow": 4, "guided": 1}
LOCAL_WARMUP_MOVES: dict[MoveName, float] = {"regrow": 3, "rewrite": 1}
HOSTED_WARMUP_MOVES: dict[MoveName, float] = {"hosted": 2, "regrow": 1}

SAMPLER_BY_OBJECTIVE: dict[str, dict[str, Any]] = {
    "labels": {},
    "prior": {"warmup": 0, "steps": 10, "moves": {"redraw": 1}},
    "claims": {"likelihood": "graded"},
}
LONG_VOTING = {"samples": 5, "early_stop": False}
MOST_HELD_OUT = 1000
"""Each row costs a prediction, and more add little."""


def with_defaults(spec: JobSpec) -> JobConfig:
    fields = {name: getattr(spec, name) for name in JobConfig.model_fields}
    fields["answer_type"] = _answer_type(spec)
    fields["sampler"] = SAMPLER_BY_OBJECTIVE[spec.objective] | spec.sampler.model_dump(exclude_unset=True)
    if spec.is_long:
        fields["voting"] = LONG_VOTING | spec.voting.model_dump(include={"samples"}, exclude_unset=True)
    if spec.objective != "prior" and spec.calibration.fraction is None:
        rows = len(spec.examples)
        fraction = min(0.5, MOST_HELD_OUT / rows) if rows >= 2 * fewest_rows(spec) else 0
        fields["calibration"] = spec.calibration.model_copy(update={"fraction": fraction})
    return with_moves(parse(JobConfig, fields))


def with_moves(config: JobConfig) -> JobConfig:
    options = config.sampler
    default_warmup = LOCAL_WARMUP_MOVES if config.models.critic.is_local else HOSTED_WARMUP_MOVES
    moves = {
        "moves": options.moves or MOVES,
        "warmup_moves": options.warmup_moves or options.moves or default_warmup,
    }
    return config.model_copy(update={"sampler": options.model_copy(update=moves)})


def _answer_type(spec: JobSpec) -> AnswerType:
    if spec.answer_type or spec.choices or spec.is_long:
        return spec.answer_type or ("choice" if spec.choices else "long")
    targets = [target for example in spec.examples for target in example.target or ()]
    return "number" if targets and all(as_number(target) is not None for target in targets) else "text"
