"""Whether the samples can be trusted, in numbers and in plain words.

Prompts are text, so R-hat and ESS describe two scalars: the log-likelihood and the length in tokens.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.state import DEMONSTRATIONS, Outcome, Record, StepName
from textual_bayes.task.answers.base import words
from textual_bayes.task.definition import Example, Prompts

Verdict = Literal["converged", "unconverged", "stuck", "too_short"]

FEWEST_STEPS = 8
MOST_R_HAT = 1.1
R_HAT_CAP = 100.0
"""The highest R-hat reported. Chains stuck on different values have an infinite one, which JSON lacks."""
ESS_A_CHAIN = 10
FEWEST_PROMPTS = 3
REPEATED_SHARE = 0.8
"""A prior repeats itself if three texts make up this share of its draws, and a chain idles if this share of
its proposals changes nothing."""
LOWEST_ACCEPTANCE = 0.05
LOWEST_AUC = 0.65
FEWEST_TRIALS = 5
QUOTE_WORDS = range(4, 7)
"""A prompt quotes an input if it has six of its words in a row, or all of an input of four or five."""

_INDEPENDENT = "The samples are independent draws from the prior. No example has shaped them."
_IDLE = (
    "The chains mostly propose the prompts that they already hold, so more steps would not help. "
    "Loosen the constraints, or give redraw more weight."
)
_FLAT = (
    "Every prompt scored the same, so the examples taught nothing: the answers were all right, all wrong, "
    "or all unreadable, as when max_output_tokens cuts them off."
)


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "unknown"]
    message: str


@dataclass(frozen=True)
class Acceptance:
    proposed: int
    accepted: int
    rejected: int
    unchanged: int
    invalid: int
    rate: float


@dataclass(frozen=True)
class Diagnostics:
    verdict: Verdict
    summary: str
    r_hat: dict[str, float | None]
    """The R-hat of `log_likelihood` and of `length`. It is null where undefined, as for a constant trace."""
    ess: dict[str, float | None]
    distinct_prompts: int
    acceptance: dict[str, Acceptance]
    """The outcomes of the proposals after warm-up, by move."""
    surrogate_auc: float | None
    """How well the surrogate's score for a row predicts that the answering model gets it right."""
    quoted_rows: list[int]
    checks: list[Check]


class History:
    """A history gathers each chain's steps, which must come in order. Only `scores` includes warm-up."""

    def __init__(self, schedule: Schedule, examples: Sequence[Example]) -> None:
        self._schedule = schedule
        self.has_examples = bool(examples)
        self._previous: dict[int, int] = {}
        self._rows = {
            phrase: example.row for example in examples for phrase in _quotable(example.question.input)
        }
        self.log_likelihood: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
        self.length: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
        self.changes: Counter[int] = Counter()
        """The number of accepted steps that changed a prompt's text, by chain."""
        self.idle_steps = 0
        """The number of steps that proposed the text that their chain held, in the same ids or in others."""
        self.outcomes: defaultdict[StepName, Counter[Outcome]] = defaultdict(Counter)
        self.sampled: set[int] = set()
        """Hashes of the distinct prompts among the samples."""
        self.draws: Counter[int] = Counter()
        """How often each text was proposed as a plain draw from the prior, by its hash."""
        self.quoted_rows: set[int] = set()
        self.scores: dict[bool, array[float]] = {True: array("d"), False: array("d")}
        """The surrogate's scores for rows that the real system got right, and wrong."""

    def add(
        self,
        chain: int,
        step: int,
        prompts: Prompts,
        log_likelihood: float,
        length: int,
        record: Record,
        demonstrations: Sequence[int] = (),
    ) -> None:
        identity = hash((*sorted(prompts.items()), *demonstrations))
        if record.move == "redraw" and record.outcome != "invalid" and record.name != DEMONSTRATIONS:
            self.draws[hash(record.proposal)] += 1
        previous, self._previous[chain] = self._previous.get(chain), identity
        for trial in record.trials:
            self.scores[trial.correct].append(trial.score)
        if step <= self._schedule.warmup:
            return
        self.log_likelihood[chain].append(log_likelihood)
        self.length[chain].append(length)
        is_taken = record.outcome == "accepted" and record.move != "refresh"
        self.changes[chain] += is_taken and identity != previous
        self.idle_steps += record.outcome == "unchanged" or (is_taken and identity == previous)
        self.outcomes[record.move][record.outcome] += 1
        if step in self._schedule.samples and identity not in self.sampled:
            self.sampled.add(identity)
            phrases = (
                phrase
                for text in prompts.values()
                for size in QUOTE_WORDS
                for phrase in _phrases(words(text), size)
            )
            self.quoted_rows.update(self._rows[phrase] for phrase in phrases if phrase in self._rows)


def _quotable(text: str) -> list[int]:
    opening = words(text[:3000])
    return _phrases(opening, min(max(len(opening), QUOTE_WORDS[0]), QUOTE_WORDS[-1]))


def _phrases(text: list[str], size: int) -> list[int]:
    return [hash(tuple(text[start : start + size])) for start in range(len(text) - size + 1)]


def diagnose(history: History, relies_on_surrogate: bool) -> Diagnostics:
    """Returns the diagnostics. `relies_on_surrogate` means the likelihood is not the answering model's."""
    traces = {"log_likelihood": history.log_likelihood, "length": history.length}
    # On short chains ArviZ can report more independent draws than the chains have visited states.
    visits = len(history.changes) + history.changes.total()
    mixing = {name: _mixing(list(trace.values()), visits) for name, trace in traces.items()}
    r_hat = {name: values[0] for name, values in mixing.items()}
    ess = {name: values[1] for name, values in mixing.items()}
    acceptance = {str(move): _acceptance(outcomes) for move, outcomes in sorted(history.outcomes.items())}
    auc = _auc(history.scores[True], history.scores[False]) if relies_on_surrogate else None

    convergence = [_check_r_hat(r_hat.values()), _check_ess(ess.values(), chains=len(history.changes))]
    verdict, summary = _verdict(history, convergence)
    if not history.has_examples and history.outcomes.keys() == {"redraw"} and verdict != "stuck":
        convergence, verdict, summary = [], "converged", _INDEPENDENT
    checks = [*convergence, _check_variety(len(history.sampled)), _check_acceptance(acceptance)]
    if relies_on_surrogate:
        checks.append(_check_surrogate(auc))
    flat = not np.ptp(np.array(list(history.log_likelihood.values())))
    if flat and history.has_examples and len(history.sampled) > 1:
        checks.append(Check("likelihood", "warning", _FLAT))
        summary = f"{summary} {_FLAT}"
    if repeats := _check_prior(history.draws):
        checks.append(repeats)
        summary = f"{summary} {repeats.message}"
    if history.quoted_rows:
        checks.append(_check_quotes(sorted(history.quoted_rows)))
    return Diagnostics(
        verdict,
        summary,
        r_hat,
        ess,
        len(history.sampled),
        acceptance,
        auc,
        sorted(history.quoted_rows),
        checks,
    )


def _verdict(history: History, convergence: Sequence[Check]) -> tuple[Verdict, str]:
    chains, still = len(history.changes), sum(not changes for changes in history.changes.values())
    is_idle = _is_idle(history)
    if still == chains:
        advice = _IDLE if is_idle else "Lower beta, give regrow more weight, or run more steps."
        cause = "No chain changed its prompt after warm-up, so the samples understate the uncertainty."
        return "stuck", f"{cause} {advice}"
    if min(map(len, history.length.values())) < FEWEST_STEPS:
        return "too_short", f"With fewer than {FEWEST_STEPS} steps a chain, convergence cannot be judged."
    if still or any(check.status != "ok" for check in convergence):
        cause = f"{still} of {chains} chains never moved" if still else "The chains have not converged"
        advice = _IDLE if is_idle else "Run more steps, or lower beta."
        use = "The prompts make a usable ensemble, but not yet a fair sample of the posterior."
        return "unconverged", f"{cause}. {use} {advice}"
    if is_idle:
        return "converged", "The chains agree, but they mostly propose the prompts that they already hold."
    return "converged", "The chains move freely and agree, so the samples look like draws from the posterior."


def _is_idle(history: History) -> bool:
    steps = sum(outcomes.total() for outcomes in history.outcomes.values())
    return steps >= FEWEST_STEPS and history.idle_steps >= REPEATED_SHARE * steps


def _mixing(chains: Sequence[Sequence[float]], visits: int) -> tuple[float | None, float | None]:
    """Returns R-hat and the effective sample size, each of which is None where it is undefined."""
    from arviz_stats.base import array_stats  # It takes a second to import, which clients must not pay.

    draws = np.array(chains)
    # ArviZ gives a constant trace a perfect ESS.
    if draws.shape[1] < FEWEST_STEPS or not np.ptp(draws):
        return None, None
    if not np.ptp(draws, axis=1).any():
        return R_HAT_CAP, None
    # R-hat needs two chains, so a lone one is compared with itself, half against half.
    compared = draws if len(draws) > 1 else draws[0, draws.shape[1] % 2 :].reshape(2, -1)
    with np.errstate(all="ignore"):
        r_hat, ess = float(array_stats.rhat(compared)), float(array_stats.ess(draws))
    return (
        None if math.isnan(r_hat) else min(r_hat, R_HAT_CAP),
        min(ess, visits) if math.isfinite(ess) else None,
    )


def _acceptance(outcomes: Counter[Outcome]) -> Acceptance:
    return Acceptance(
        proposed=outcomes.total(),
        accepted=outcomes["accepted"],
        rejected=outcomes["rejected"],
        unchanged=outcomes["unchanged"],
        invalid=outcomes["invalid"],
        rate=outcomes["accepted"] / outcomes.total(),
    )


def _auc(right: Sequence[float], wrong: Sequence[float]) -> float | None:
    from scipy.stats import mannwhitneyu

    if min(len(right), len(wrong)) < FEWEST_TRIALS:
        return None
    return float(mannwhitneyu(right, wrong, method="asymptotic").statistic) / (len(right) * len(wrong))


def _check_r_hat(values: Iterable[float | None]) -> Check:
    worst = max((value for value in values if value is not None), default=None)
    if worst is None:
        return Check("r_hat", "unknown", "R-hat needs chains that are longer, or that move.")
    if worst > MOST_R_HAT:
        return Check("r_hat", "warning", f"The chains disagree: R-hat is {worst:.2f}, above {MOST_R_HAT}.")
    return Check("r_hat", "ok", f"The chains agree: R-hat is {worst:.2f}.")


def _check_ess(values: Iterable[float | None], chains: int) -> Check:
    worst = min((value for value in values if value is not None), default=None)
    if worst is None:
        return Check(
            "ess", "unknown", "The effective sample size needs chains that are longer, or that move."
        )
    message = f"The steps are worth about {worst:,.0f} independent draws"
    if worst < ESS_A_CHAIN * chains:
        return Check("ess", "warning", f"{message}; {ESS_A_CHAIN * chains} would be enough.")
    return Check("ess", "ok", f"{message}.")


def _check_variety(distinct: int) -> Check:
    if distinct < FEWEST_PROMPTS:
        message = f"Distinct prompts among the samples: only {distinct}, so agreement will look too high."
        return Check("distinct_prompts", "warning", message)
    return Check("distinct_prompts", "ok", f"The samples hold {distinct:,} distinct prompts.")


def _check_prior(draws: Counter[int]) -> Check | None:
    likeliest = sum(count for _, count in draws.most_common(FEWEST_PROMPTS))
    if draws.total() < FEWEST_STEPS or likeliest < REPEATED_SHARE * draws.total():
        return None
    message = (
        f"The prior repeats itself: {min(len(draws), FEWEST_PROMPTS)} of its texts made {likeliest:,} of its "
        f"{draws.total():,} draws. Loosen the constraints, or raise the temperature of models.prior."
    )
    return Check("prior", "warning", message)


def _check_acceptance(acceptance: Mapping[str, Acceptance]) -> Check:
    counts = ", ".join(f"{move} {each.accepted:,} of {each.proposed:,}" for move, each in acceptance.items())
    if idle := [move for move, each in acceptance.items() if each.rate < LOWEST_ACCEPTANCE]:
        return Check("acceptance", "warning", f"Accepted: {counts}. Little comes of {' or '.join(idle)}.")
    return Check("acceptance", "ok", f"Accepted: {counts}.")


def _check_surrogate(auc: float | None) -> Check:
    if auc is None:
        message = (
            "Whether the surrogate predicts the answering model is unknown: that takes "
            f"{FEWEST_TRIALS} right and {FEWEST_TRIALS} wrong answers among the runs that the critic saw."
        )
        return Check("surrogate", "unknown", message)
    if auc < LOWEST_AUC:
        message = (
            f"The surrogate says little about when the answering model is right (AUC {auc:.2f}). "
            "Use the graded likelihood, or a larger surrogate."
        )
        return Check("surrogate", "warning", message)
    return Check(
        "surrogate", "ok", f"The surrogate tracks when the answering model is right (AUC {auc:.2f})."
    )


def _check_quotes(rows: Sequence[int]) -> Check:
    listed = ", ".join(map(str, rows[:10]))
    return Check("quotes", "warning", f"Sampled prompts quote training examples (rows {listed}).")
