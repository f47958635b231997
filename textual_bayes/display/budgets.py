"""What a run's budget lacks, judged by its caps as they are now and by what it has spent."""

import math
from collections.abc import Iterable, Iterator

from textual_bayes.models.chat import BYTES_A_TOKEN, Usage
from textual_bayes.schemas.config import HOSTED_OUTPUT_TOKENS
from textual_bayes.schemas.runs import Run

_OVERRUN = 1.25
"""How much more than it has spent a run is taken to need, once it has passed its estimate."""


def hosted_roles(run: Run) -> set[str]:
    """Returns the roles that a run's estimate counts, which include another job's, and any it paid for."""
    return {
        *(run.estimate.usage if run.estimate else ()),
        *(role for role, used in run.usage.items() if used.usd),
    }


def spent(run: Run, more_roles: Iterable[str] = ()) -> Usage:
    """Returns what a run has used of the hosted models."""
    roles = hosted_roles(run).union(more_roles)
    return sum((used for role, used in run.usage.items() if role in roles), Usage())


def needed(run: Run) -> dict[str, float]:
    """Returns, for each cap, about the most that the whole run needs, at the cost of its calls so far."""
    if not (estimate := run.estimate) or not estimate.calls:
        return {}
    used = spent(run)
    calls = max(estimate.calls, _OVERRUN * used.calls)
    scale = calls / used.calls if used.calls else 0
    # A call starts only if the cap has room for its longest possible reply.
    roles = [each for each in estimate.usage.values() if each.output_tokens]
    tokens = max((BYTES_A_TOKEN * each.input_tokens / each.calls for each in roles), default=0)
    usd = max((each.usd / each.output_tokens for each in roles), default=0) * HOSTED_OUTPUT_TOKENS
    return {
        "max_usd": _rounded_up(max(estimate.usd or 0, scale * used.usd) + usd),
        "max_calls": int(_rounded_up(calls)),
        "max_tokens": int(
            _rounded_up(max(estimate.tokens, scale * used.tokens) + tokens + HOSTED_OUTPUT_TOKENS)
        ),
    }


def short_caps(run: Run) -> dict[str, float]:
    """Returns what each cap that is too low should be raised to."""
    return {
        name: amount
        for name, amount in needed(run).items()
        if (cap := run.budget.get(name)) is not None and cap < amount
    }


def estimate_warnings(run: Run) -> Iterator[str]:
    """Yields the estimate's warnings. Those about the budget are made afresh, as its caps can change."""
    if (estimate := run.estimate) is None:
        return
    amounts = {"max_calls": estimate.calls, "max_tokens": estimate.tokens, "max_usd": estimate.usd or 0}
    passed = [name for name, cap in run.budget.items() if cap is not None and amounts.get(name, 0) > cap]
    for warning in estimate.warnings:
        name = warning.removeprefix("budget.").partition(" ")[0] if warning.startswith("budget.") else None
        if name in passed:
            need = round(amounts[name], 4)
            yield f"budget.{name} is {run.budget[name]:,}, but the job may need {need:,}: it would stop early"
        elif name is None and (passed or not warning.startswith("the budget is below")):
            yield warning


def _rounded_up(amount: float) -> float:
    """Returns the amount rounded up to two significant digits."""
    if amount <= 0:
        return 0.0
    digits = 1 - math.floor(math.log10(amount))
    return float(round(math.ceil(amount * 10**digits - 1e-9) / 10**digits, digits))
