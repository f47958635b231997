"""What a run will ask of its models, phase by phase, worked out without calling one.

Calls are an upper estimate, as early rejection and early stopping save some. Tokens and times are guesses.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from textual_bayes.calibration.decider import FEWEST_ROWS
from textual_bayes.calibration.learned import MOST_SCORED
from textual_bayes.calibration.learning import (
    CANDIDATES,
    FINALISTS,
    SCREENING_ROWS,
    TRIAL_ROWS,
    USUAL_CALLS,
    USUAL_SPEAKERS,
)
from textual_bayes.evaluation.questions import AskedRow
from textual_bayes.evaluation.report import Method
from textual_bayes.jobs.fit.plan import PROBE_ROWS
from textual_bayes.jobs.learning import COUNTS, FORMAT_ROWS, MOST_SHOWN_BYTES
from textual_bayes.jobs.roles import asked_rows
from textual_bayes.models.chat import BYTES_A_TOKEN, Usage
from textual_bayes.sampler.chain import NOISE_PROMPTS, NOISE_ROWS
from textual_bayes.sampler.critic import LESSON_CASES
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS
from textual_bayes.sampler.moves import AUDITIONED, trial_rows
from textual_bayes.sampler.state import FEEDBACK_MOVES, MoveName
from textual_bayes.sampler.templates import QUOTED_CHARACTERS, QUOTED_PROMPT
from textual_bayes.schemas.config import JobConfig, VotingOptions, stage_role
from textual_bayes.schemas.runs import Estimate
from textual_bayes.serving.connections import Models
from textual_bayes.storage.records import Plan
from textual_bayes.task.definition import Example

SAMPLED_TOKENS = 40
"""A sampled prompt, with the chat template around it."""
TEMPLATE_TOKENS = 100
"""The words of a request to a critic or a prior."""
TURN_TOKENS = 12
OUTPUT_TOKENS = {"answer": 150, "critic": 60, "judge": 50, "prior": 100}
JUDGE_INPUT_TOKENS = 200
DECODING_COST = 8
"""A token that the surrogate writes takes about as long as this many that it reads."""
TOKENS_A_SECOND = {"embedded": 200, "server": 5000}
CALLS_A_SECOND = 8
USUAL_FALLBACK_SHARE = 0.5
"""A guess at the share of inputs that a fallback model gets. The calibration's tiers then measure it."""

_SHRINKS = "the budget is below what the defaults may use, so the job may try fewer prompts, on fewer rows"


class Work(NamedTuple):
    """Work is what one phase asks for."""

    calls: Counter[str]
    """The calls to each role's model."""
    scorings: int = 0
    """The rows that the surrogate scores for the likelihood."""
    prefixes: int = 0
    """The prompts that the surrogate reads for the first time."""


def estimate(
    config: JobConfig,
    examples: Sequence[Example],
    certified: int,
    models: Models,
    more_steps: int | None = None,
    plan: Plan | None = None,
) -> Estimate:
    """Returns a job's estimate. With `more_steps`, its chains have run, and take only so many more steps."""
    roles = Counter(example.role for example in examples)
    phases = {} if more_steps else {"pilot": _pilot(config, roles["shown"], roles["scored"])}
    phases["sample"] = _sampling(config, roles["scored"], more_steps)
    if config.is_learned:
        phases["committee"] = _committee(config, examples)
    phases["answer"] = Work(_certifying_calls(config, certified))
    sizes = _Sizes(config, examples, plan)
    cost = sizes.price(phases, models)
    if config.is_learned and cost.warnings:
        fewest = Work(
            _answering_calls(config, 2 * FEWEST_ROWS + certified)
            + _as_fallback(config, _answering_calls(config, FEWEST_ROWS + certified))
        )
        least = replace(sizes, shows=False).price({"sample": phases["sample"], "rest": fewest}, models)
        cost.warnings = cost.warnings if least.warnings else [_SHRINKS]
    members = min(USUAL_CALLS, config.draws)
    usual = _answering_calls(config, 1000 * members) if config.is_learned else _polling_calls(config, 1000)
    handed = round(1000 * USUAL_FALLBACK_SHARE) * bool(config.calibration.promises)
    usual += _as_fallback(config, (_answering_calls if config.is_learned else _polling_calls)(config, handed))
    cost.thousand_predictions = sum(sizes.price({"": Work(usual)}, models).usage.values(), Usage())
    return cost


def estimate_recalibration(
    config: JobConfig, examples: Sequence[Example], models: Models, plan: Plan | None, stored: int = 0
) -> Estimate:
    """Returns a recalibration's estimate. It need not ask again for the `stored` replies to fit rows."""
    certified = sum(example.role == "certify" for example in examples)
    phases = {"committee": _committee(config, examples, stored)} if certified < len(examples) else {}
    phases["answer"] = Work(_certifying_calls(config, certified))
    return _Sizes(config, examples, plan).price(phases, models)


def estimate_evaluation(
    config: JobConfig,
    asked: Sequence[AskedRow],
    models: Models,
    methods: Sequence[Method],
    rewrites: int,
    served: VotingOptions,
    plan: Plan | None,
) -> Estimate:
    baselines = _reviewing_calls(config, rewrites, config.sampler.feedback_examples)
    baselines.update(
        critic=rewrites, prior=(config.draws * ("prior" in methods) + 1) * _sampled_stages(config)
    )
    calls = Counter(critic=("paraphrase" in methods) * len(asked) * config.voting.samples)
    for method in methods:
        voting = served if method == "served" else config.voting
        polling = _certifying_calls if method == "served" else _polling_calls
        calls.update(polling(config.model_copy(update={"voting": voting}), len(asked)))
    sizes = _Sizes(config, [row.example for row in asked], plan)
    return sizes.price({"baselines": Work(baselines), "answer": Work(calls)}, models)


def usual_replies(config: JobConfig, examples: Sequence[Example]) -> int:
    """Returns about how many replies the choice of a committee takes, for its progress."""
    return FINALISTS * asked_rows(config, examples)


@dataclass(frozen=True)
class _Sizes:
    """These are the tokens in a job's calls."""

    config: JobConfig
    examples: Sequence[Example]
    plan: Plan | None
    shows: bool = True

    def price(self, phases: Mapping[str, Work], models: Models) -> Estimate:
        config = self.config
        usage, by_phase = defaultdict[str, Usage](Usage), defaultdict[str, Usage](Usage)
        for phase, work in phases.items():
            for role, model in config.roles.items():
                if work.calls[role] and not model.is_local:
                    used = self._hosted(role, work.calls[role], models)
                    usage[role] += used
                    by_phase[phase] += used
        computed = sum(map(self._surrogate_tokens, phases.values()))
        unpriced = any(models.price(config.roles[role]) is None for role in usage)
        total = sum(usage.values(), Usage())
        speed = TOKENS_A_SECOND["server" if models.has_surrogate_server else "embedded"]
        return Estimate(
            calls=total.calls,
            tokens=total.tokens,
            usd=None if unpriced else total.usd,
            usage=usage,
            warnings=config.budget.shortfalls(total.calls, total.tokens, total.usd),
            phases=by_phase,
            surrogate_tokens=round(computed),
            seconds=math.ceil(computed / speed + total.calls / CALLS_A_SECOND),
        )

    def _hosted(self, role: str, calls: int, models: Models) -> Usage:
        model, price = self.config.roles[role], models.price(self.config.roles[role])
        read, written = (
            round(self._input(_kind(role))),
            min(
                max(OUTPUT_TOKENS[_kind(role)], round(self._target) * (role == "answer")),
                model.hosted_output_tokens,
            ),
        )
        return Usage(calls, calls * read, calls * written, calls * price.of(read, written) if price else 0.0)

    def _surrogate_tokens(self, work: Work) -> float:
        """Returns the tokens that the surrogate computes. It reads each prompt only once."""
        config, choices = self.config, self.config.choices or [""]
        scored = min(len(choices), MOST_SCORED) if config.is_learned else len(choices)
        scoring = self._row + TURN_TOKENS + scored * fmean(map(_tokens, choices))
        writing = DECODING_COST * SAMPLED_TOKENS / 2
        each = {"answer": scoring if config.choices else self._row + writing, "prior": writing}
        if config.object_schema:
            scoring, each["answer"] = scoring + self._target, self._row + DECODING_COST * self._target
        local = [role for role, model in config.roles.items() if model.is_local]
        calls = sum(work.calls[role] * each.get(role, self._input(_kind(role)) + writing) for role in local)
        return calls + work.scorings * scoring + work.prefixes * self._prefix

    @cached_property
    def _row(self) -> float:
        return fmean([_tokens(example.question.text) for example in self.examples] or [0])

    @cached_property
    def _target(self) -> float:
        """Returns the tokens of an object or a set. A short answer's are among `TURN_TOKENS`."""
        examples = self.examples if self.config.has_fields else ()
        return fmean([_tokens(target) for example in examples for target in example.targets] or [0])

    @cached_property
    def _prefix(self) -> float:
        """Returns the tokens between the user's own prompt and the question."""
        config = self.config
        own = max(SAMPLED_TOKENS * (not config.is_prompt_alone), _tokens(config.stages[-1].initial_prompt))
        return own + _tokens(config.task.answer_type.instruction) + self._demonstrations

    @property
    def _demonstrations(self) -> float:
        each, given = (
            self._row + self._target + TURN_TOKENS,
            self.plan.demonstrations if self.plan else self.config.demonstrations,
        )
        if given is not None or not self.shows:
            return (given or 0) * each
        shown = sum(example.role == "shown" for example in self.examples)
        most = min(min(shown, COUNTS[-1]) * each, MOST_SHOWN_BYTES / BYTES_A_TOKEN)
        # The pilot may choose any number. The guess at a reply's length makes up for what this leaves out.
        return most - min(most / 2, OUTPUT_TOKENS["answer"])

    def _input(self, kind: str) -> float:
        config, reply = self.config, OUTPUT_TOKENS["answer"]
        if kind == "answer":
            return _tokens(config.prompt) + self._prefix + self._row + (len(config.stages) - 1) * reply / 2
        if kind == "judge":
            return JUDGE_INPUT_TOKENS + config.is_long * (self._row + 2 * reply)
        request = TEMPLATE_TOKENS + _tokens((config.prompt or "")[:QUOTED_PROMPT])
        if kind == "prior":
            choices, lessons = _tokens(", ".join(config.choices or ())), reply * config.takes_lessons
            return request + _tokens(config.constraints) + choices + lessons
        cases = LESSON_CASES if config.takes_lessons else config.sampler.feedback_examples
        quoted = min(self._row, QUOTED_CHARACTERS / BYTES_A_TOKEN) + reply
        return request + min(cases, len(self.examples)) * quoted


def _kind(role: str) -> str:
    """Returns the role whose calls are like this one's. An earlier stage's are like an answer's."""
    return role if role in OUTPUT_TOKENS else "answer"


def _tokens(text: str | None) -> float:
    return len((text or "").encode()) / BYTES_A_TOKEN


def _pilot(config: JobConfig, shown: int, scored: int) -> Work:
    replies = PROBE_ROWS + 2 * FORMAT_ROWS if config.prompt else PROBE_ROWS * config.is_learned
    if config.is_learned:
        replies += shown + scored
        replies += (1 + len(COUNTS)) * TRIAL_ROWS if shown and config.demonstrations is None else FEWEST_ROWS
    calls = _answering_calls(config, replies + shown * config.takes_lessons)
    calls += _as_fallback(config, _running_calls(config, 1))
    calls.update(critic=int(config.takes_lessons), prior=_sampled_stages(config) * config.is_learned)
    return Work(calls, prefixes=len(COUNTS) * config.is_learned * config.answer_model.is_local)


def _committee(config: JobConfig, examples: Sequence[Example], stored: int = 0) -> Work:
    rows, most = asked_rows(config, examples), max(FINALISTS, config.voting.samples + 1)
    speakers = most if config.calibration.promises else min(most, USUAL_SPEAKERS)
    replies = max(0, speakers * rows + (CANDIDATES - FINALISTS) * SCREENING_ROWS + TRIAL_ROWS - stored)
    fallbacks = _as_fallback(config, _answering_calls(config, rows * _fallback_members(config)))
    return Work(
        _answering_calls(config, replies) + fallbacks, prefixes=CANDIDATES * config.answer_model.is_local
    )


def _certifying_calls(config: JobConfig, questions: int) -> Counter[str]:
    """Returns the calls for questions that are put to the job's ensemble, and to any fallback model too."""
    calls = _polling_calls(config, questions)
    own = _answering_calls(config, questions * _fallback_members(config)) if config.is_learned else calls
    return calls + _as_fallback(config, own)


def _fallback_members(config: JobConfig) -> int:
    return min(USUAL_CALLS, config.draws) if config.calibration.promises else 1


def _as_fallback(config: JobConfig, calls: Counter[str]) -> Counter[str]:
    """Returns the same calls with the fallback as the answering model, or none if the job has no fallback."""
    renamed = {"fallback" if role == "answer" else role: count for role, count in calls.items()}
    return Counter(renamed if config.models.fallback else {})


def _answering_calls(config: JobConfig, replies: int) -> Counter[str]:
    """Returns the calls for replies that are each grouped and graded."""
    judged = replies * config.task.answer_type.can_be_judged
    return _running_calls(config, replies) + Counter(judge=2 * judged)


def _sampled_stages(config: JobConfig) -> int:
    return sum(not stage.fixed for stage in config.stages)


def _polling_calls(config: JobConfig, questions: int) -> Counter[str]:
    calls = _running_calls(config, questions * config.draws)
    if config.is_long:  # The judge splits the answer, checks it against each alternative, and labels it.
        calls["judge"] = questions * (config.voting.samples + 2)
    elif config.task.answer_type.can_be_judged:  # It may group after each wave, and then grades.
        calls["judge"] = questions * (len(list(config.voting.rule.waves())) + 1)
    return calls


def _running_calls(config: JobConfig, replies: float, answering: bool = True) -> Counter[str]:
    """Returns the calls that so many replies take, in every stage and in a judge that grades their claims."""
    calls = Counter({stage_role(stage.name): round(replies) for stage in config.stages[:-1]})
    calls.update(answer=round(replies) * answering, judge=2 * round(replies) * config.is_long)
    return calls


def _reviewing_calls(config: JobConfig, reviews: float, rows: int) -> Counter[str]:
    return _running_calls(config, reviews * rows) + Counter(critic=round(reviews * len(config.stages)))


def _sampling(config: JobConfig, rows: int, more_steps: int | None) -> Work:
    options = config.sampler
    warmup, steps = (0, more_steps) if more_steps else (options.warmup, options.steps)
    batch = min(rows, options.batch_size or rows)

    def count(*moves: MoveName, kept_cost: int = 1) -> int:
        first = _most_steps(options.chains * warmup, options.warmup_moves, moves)
        return first + kept_cost * _most_steps(options.chains * steps, options.moves, moves)

    # An exact step asks for feedback for its reverse move too.
    reviews = count(*FEEDBACK_MOVES, kept_cost=2)
    calls = _reviewing_calls(config, reviews, min(options.feedback_examples, rows))
    calls.update(critic=count("hosted"))

    fits, noise_replies = (warmup + steps) * (2 if batch < rows else 1), 0
    if not more_steps:
        fits += options.starts + 2 if warmup else 1  # Its candidates, and the redraw after warm-up.
        noise_replies = 2 * NOISE_PROMPTS * min(NOISE_ROWS, rows) if options.beta is None else 0
    trials = count("audition") * (AUDITIONED + 1) * trial_rows(batch)
    replies = options.chains * fits * batch + trials + noise_replies
    calls += _running_calls(config, replies, answering=options.likelihood in ANSWERING_LIKELIHOODS)

    starts = 0 if more_steps else options.chains * (options.starts if warmup else 1) + NOISE_PROMPTS
    draws = options.chains * (warmup + steps) + (AUDITIONED - 1) * count("audition")
    calls.update(prior=(draws + starts * _sampled_stages(config)) * (not config.is_prompt_alone))
    is_read = rows and (options.likelihood != "graded" or config.answer_model.is_local)
    return Work(calls, replies * (options.likelihood != "graded"), (draws + starts) * bool(is_read))


def _most_steps(steps: int, weights: Mapping[MoveName, float], moves: Sequence[MoveName]) -> int:
    """Returns about the most steps that will pick one of `moves`: the mean plus three standard deviations."""
    share = min(1.0, sum(weights.get(move, 0) for move in moves) / sum(weights.values()))
    return min(steps, round(steps * share + 3 * math.sqrt(steps * share * (1 - share))))
