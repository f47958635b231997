"""Whether the samples can be trusted, in numbers and in plain words.

Prompts are text, so R-hat and ESS describe two scalars: the log-likelihood and the length in tokens.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from arviz_stats.base import array_stats
from scipy.stats import mannwhitneyu

from textual_bayes.sampler.history import History
from textual_bayes.sampler.report import Acceptance, Check, Diagnostics, Verdict
from textual_bayes.sampler.state import Outcome

FEWEST_STEPS = 8
MOST_R_HAT = 1.1
R_HAT_CAP = 100.0
"""Chains that each stay on a value of their own have an infinite one, which JSON cannot hold."""
ESS_A_CHAIN = 10
FEWEST_PROMPTS = 3
LOWEST_ACCEPTANCE = 0.05
LOWEST_AUC = 0.65
FEWEST_TRIALS = 5

_INDEPENDENT = "The samples are independent draws from the prior. No example has shaped them."
_FLAT = (
    "Every prompt scored the same, so the examples taught nothing: the answers were all right, all wrong, "
    "or all unreadable, as when max_output_tokens cuts them off."
)


def diagnose(history: History, relies_on_surrogate: bool) -> Diagnostics:
    """`relies_on_surrogate`: the likelihood comes from a surrogate that is not the answering model."""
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


def _mixing(chains: Sequence[Sequence[float]], visits: int) -> tuple[float | None, float | None]:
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
    if min(len(right), len(wrong)) < FEWEST_TRIALS:
        return None
    return float(mannwhitneyu(right, wrong, method="asymptotic").statistic) / (len(right) * len(wrong))


def _verdict(history: History, convergence: Sequence[Check]) -> tuple[Verdict, str]:
    chains, still = len(history.changes), sum(not changes for changes in history.changes.values())
    if still == chains:
        return "stuck", (
            "No chain changed its prompt after warm-up, so the samples understate the uncertainty. "
            "Lower beta, give regrow more weight, or run more steps."
        )
    if min(map(len, history.length.values())) < FEWEST_STEPS:
        return "too_short", f"With fewer than {FEWEST_STEPS} steps a chain, convergence cannot be judged."
    if still or any(check.status != "ok" for check in convergence):
        cause = f"{still} of {chains} chains never moved" if still else "The chains have not converged"
        return "unconverged", (
            f"{cause}. The prompts make a usable ensemble, but not yet a fair sample of the posterior. "
            "Run more steps, or lower beta."
        )
    return "converged", "The chains move freely and agree, so the samples look like draws from the posterior."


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
