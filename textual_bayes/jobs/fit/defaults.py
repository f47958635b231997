"""What a job gets where it says nothing. The results are stored with it, so later defaults change no job."""

from typing import Any

from textual_bayes.calibration.decider import FEWEST_ROWS, DeciderName
from textual_bayes.common.validation import parse
from textual_bayes.errors import InvalidInput
from textual_bayes.jobs.roles import CHAIN_ROWS, MOST_CERTIFY_ROWS, certify_count, default_fraction
from textual_bayes.jobs.rows import count_questions, fewest_rows
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS
from textual_bayes.sampler.state import FEEDBACK_MOVES, PRIOR_MOVES
from textual_bayes.schemas.config import LOCAL, JobConfig, ModelSpec, Weights
from textual_bayes.schemas.examples import to_examples
from textual_bayes.schemas.jobs import JobSpec
from textual_bayes.serving.build import JSON_TOKENS
from textual_bayes.task.answers import AnswerTypeName, infer_answer_type
from textual_bayes.task.answers.base import normalise

# An exact step seldom accepts a move that follows feedback, so the critic works mostly in warm-up. A hosted
# critic writes whole prompts; a local one writes no better than the prior, and takes three times as long.
LOCAL_MOVES: dict[str, Weights] = {
    "warmup_moves": {"audition": 2, "regrow": 1, "rewrite": 1},
    "moves": {"audition": 1, "regrow": 1},
}
HOSTED_MOVES: dict[str, Weights] = {
    "warmup_moves": {"hosted": 2, "audition": 1},
    "moves": {"audition": 2, "regrow": 2, "guided": 1},
}
REDRAWS: dict[str, Weights] = {"warmup_moves": {"redraw": 1}, "moves": {"redraw": 1}}
"""A committee needs samples that differ, and whole draws give the most of those for their cost."""

SAMPLER_BY_OBJECTIVE: dict[str, dict[str, Any]] = {
    "labels": {},
    "prior": {"warmup": 0, "steps": 10, "moves": {"redraw": 1}},
    "claims": {"likelihood": "graded"},
}
LEARNED_SAMPLER = {"warmup": 2, "starts": 1}
"""A redraw forgets its start at once. The best of several starts would only hold a chain there for longer."""
FREE_STEPS = 80
"""Chains that call no hosted model go on until they converge, up to this many steps."""
PAID_SAMPLER = {"warmup": 0, "steps": 10}
"""For a learned decider where the answering model scores the rows, so that every step costs money."""
UNSAMPLED = {"chains": 1, "warmup": 0, "steps": 10}
"""For a prompt alone, whose one chain only draws demonstrations."""
LONG_VOTING = {"samples": 5, "early_stop": False}


def with_defaults(spec: JobSpec, has_surrogate: bool = True) -> JobConfig:
    fields = {name: getattr(spec, name) for name in JobConfig.model_fields}
    fields["answer_type"], fields["decider"] = _answer_type(spec), _decider(spec)
    is_learned = fields["decider"] == "learned"
    fields["models"] = spec.models.model_copy(update={"prior": spec.models.prior or _prior(spec)})
    fields["sampler"] = _sampler(spec, is_learned, has_surrogate)
    if spec.structured_output is None:
        is_as_before = spec.decider == "agreement" and not spec.has_fields  # Version 0.1 sent no schema.
        fields["structured_output"] = suits_structured_output(spec) and not is_as_before
    if spec.demonstrations is None and (spec.pipeline or not is_learned):
        fields["demonstrations"] = 0
    if spec.is_long:
        fields["voting"] = LONG_VOTING | spec.voting.model_dump(include={"samples"}, exclude_unset=True)
    config = with_moves(parse(JobConfig, fields))
    if (
        is_learned
        and _has_free_steps(config)
        and spec.sampler.model_fields_set.isdisjoint({"steps", "max_steps"})
    ):
        config = config.model_copy(
            update={"sampler": config.sampler.model_copy(update={"max_steps": FREE_STEPS})}
        )
    if (spec.objective == "prior" and not is_learned) or spec.calibration.fraction is not None:
        return config
    calibration = spec.calibration.model_copy(update={"fraction": _fraction(spec, config)})
    return config.model_copy(update={"calibration": calibration})


def with_moves(config: JobConfig) -> JobConfig:
    options = config.sampler
    if config.is_learned or config.has_hosted_prior or config.is_prompt_alone:
        defaults = REDRAWS
    else:
        defaults = LOCAL_MOVES if config.models.critic.is_local else HOSTED_MOVES
        if config.has_noisy_scores:
            defaults = {phase: _without_auditions(weights) for phase, weights in defaults.items()}
    moves = {
        "moves": options.moves or defaults["moves"],
        "warmup_moves": options.warmup_moves or options.moves or defaults["warmup_moves"],
    }
    return config.model_copy(update={"sampler": options.model_copy(update=moves)})


def _has_free_steps(config: JobConfig) -> bool:
    """Says whether a step is only a draw and a scoring by the surrogate."""
    is_local = not (config.has_hosted_prior or config.has_noisy_scores)
    return is_local and config.is_scored and config.sampler.moves.keys().isdisjoint(FEEDBACK_MOVES)


def _without_auditions(weights: Weights) -> Weights:
    """Gives the auditions' weight to `regrow`. Noisy scores cost money, and an audition cannot reuse them."""
    others: Weights = {move: weight for move, weight in weights.items() if move != "audition"}
    return others | {"regrow": weights["audition"] + weights.get("regrow", 0)}


def _answer_type(spec: JobSpec) -> AnswerTypeName:
    if spec.object_schema:
        return "object"
    targets = [target for example in spec.examples for target in example.target or ()]
    targets = [target for target in targets if normalise(target) != normalise(spec.unanswerable or "")]
    return spec.answer_type or ("long" if spec.is_long else infer_answer_type(spec.choices or (), targets))


def suits_structured_output(spec: JobConfig) -> bool:
    model = spec.answer_model
    if model.is_local or spec.sampler.likelihood == "reasoned":
        return False
    return spec.has_fields or (bool(spec.choices) and model.hosted_output_tokens >= JSON_TOKENS)


def _decider(spec: JobSpec) -> DeciderName:
    """Returns the decider. One is learned unless the job asks otherwise, or its rows do not allow it."""
    rows, options = count_questions(spec.examples), spec.calibration
    left = rows - round((options.fraction or 0) * rows) * bool(options.promises)
    if spec.is_long or (spec.objective == "prior" and spec.decider is None and not options.max_miss):
        obstacle = "short answers, and the objective 'labels'"
    elif options.fraction == 0:
        obstacle = "a calibration.fraction above 0"
    elif rows < 2 * FEWEST_ROWS or left < FEWEST_ROWS:
        obstacle = f"{2 * FEWEST_ROWS} different examples, of which {FEWEST_ROWS} do not certify"
    else:
        obstacle = "the setting 'learned' for decider" if spec.decider == "agreement" else ""
    if obstacle and spec.decider == "learned":
        raise InvalidInput(f"decider: 'learned' needs {obstacle}")
    if obstacle and options.max_miss:
        raise InvalidInput(f"calibration.max_miss needs a learned decider, which needs {obstacle}")
    return "agreement" if obstacle or _needs_every_row(spec, rows) else "learned"


def _needs_every_row(spec: JobSpec, rows: int) -> bool:
    """Says whether a prompt alone has enough rows for its bound, but not with a decider's share taken out."""
    options = spec.calibration
    if not (spec.is_prompt_alone and options.bound) or spec.decider or options.max_miss or options.fraction:
        return False
    return certify_count(rows, options.bound.fewest_rows) < options.bound.fewest_rows <= rows


def _prior(spec: JobSpec) -> ModelSpec:
    moves = {
        move for move, weight in [*spec.sampler.moves.items(), *spec.sampler.warmup_moves.items()] if weight
    }
    if spec.models.critic.is_local or not moves <= set(PRIOR_MOVES):
        return ModelSpec(name=LOCAL)
    return spec.models.critic.model_copy(update={"temperature": None})  # A critic may be at 0.


def _sampler(spec: JobSpec, is_learned: bool, has_surrogate: bool) -> dict[str, Any]:
    given = SAMPLER_BY_OBJECTIVE[spec.objective] | spec.sampler.model_dump(exclude_unset=True)
    if not has_surrogate:
        given.setdefault("likelihood", "graded")
    if spec.is_prompt_alone:
        return UNSAMPLED | given
    if not is_learned:
        return given
    is_paid = given.get("likelihood") in ANSWERING_LIKELIHOODS and "thin" not in given
    return (PAID_SAMPLER if is_paid else LEARNED_SAMPLER) | given


def _fraction(spec: JobSpec, config: JobConfig) -> float:
    if config.is_learned:
        return default_fraction(config, to_examples(spec.examples, config.task, targets_required=False))
    rows = count_questions(spec.examples)
    held_out = min(max(rows / 2, rows - CHAIN_ROWS), MOST_CERTIFY_ROWS)
    return held_out / rows if rows >= 2 * fewest_rows(spec) else 0
