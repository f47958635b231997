"""The defaults that depend on the rest of a job. They are filled in on submission, and stored."""

from typing import Any

from textual_bayes.ensemble.normalise import as_number
from textual_bayes.runtime.rows import count_questions, fewest_rows
from textual_bayes.schemas.options import Weights
from textual_bayes.schemas.requests import JobConfig, JobSpec
from textual_bayes.task import AnswerType
from textual_bayes.validation import parse

# Feedback is seldom accepted in an exact step, so it does most of its work in warm-up. There, a hosted
# critic writes whole prompts; a local one writes no better than the prior, and takes three times as long.
LOCAL_MOVES: dict[str, Weights] = {
    "warmup_moves": {"audition": 2, "regrow": 1, "rewrite": 1},
    "moves": {"audition": 1, "regrow": 1},
}
HOSTED_MOVES: dict[str, Weights] = {
    "warmup_moves": {"hosted": 2, "audition": 1},
    "moves": {"audition": 2, "regrow": 2, "guided": 1},
}

SAMPLER_BY_OBJECTIVE: dict[str, dict[str, Any]] = {
    "labels": {},
    "prior": {"warmup": 0, "steps": 10, "moves": {"redraw": 1}},
    "claims": {"likelihood": "graded"},
}
LONG_VOTING = {"samples": 5, "early_stop": False}
CHAIN_ROWS = 50
"""More make the chains slow, and make them stick, while calibration can always use them."""
MOST_HELD_OUT = 1000
"""Each row costs a prediction, and more add little."""


def with_defaults(spec: JobSpec) -> JobConfig:
    fields = {name: getattr(spec, name) for name in JobConfig.model_fields}
    fields["answer_type"] = _answer_type(spec)
    fields["sampler"] = SAMPLER_BY_OBJECTIVE[spec.objective] | spec.sampler.model_dump(exclude_unset=True)
    if spec.is_long:
        fields["voting"] = LONG_VOTING | spec.voting.model_dump(include={"samples"}, exclude_unset=True)
    if spec.objective != "prior" and spec.calibration.fraction is None:
        rows = count_questions(spec.examples)
        held_out = min(max(rows / 2, rows - CHAIN_ROWS), MOST_HELD_OUT)
        fraction = held_out / rows if rows >= 2 * fewest_rows(spec) else 0
        fields["calibration"] = spec.calibration.model_copy(update={"fraction": fraction})
    return with_moves(parse(JobConfig, fields))


def with_moves(config: JobConfig) -> JobConfig:
    options = config.sampler
    defaults = LOCAL_MOVES if config.models.critic.is_local else HOSTED_MOVES
    if config.has_noisy_scores:
        defaults = {phase: _without_auditions(weights) for phase, weights in defaults.items()}
    moves = {
        "moves": options.moves or defaults["moves"],
        "warmup_moves": options.warmup_moves or options.moves or defaults["warmup_moves"],
    }
    return config.model_copy(update={"sampler": options.model_copy(update=moves)})


def _without_auditions(weights: Weights) -> Weights:
    """Their trials could not be reused, and most such scores are paid for."""
    others: Weights = {move: weight for move, weight in weights.items() if move != "audition"}
    return others | {"regrow": weights["audition"] + weights.get("regrow", 0)}


def _answer_type(spec: JobSpec) -> AnswerType:
    if spec.answer_type or spec.choices or spec.is_long:
        return spec.answer_type or ("choice" if spec.choices else "long")
    targets = [target for example in spec.examples for target in example.target or ()]
    return "number" if targets and all(as_number(target) is not None for target in targets) else "text"
