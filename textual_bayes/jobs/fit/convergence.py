"""Chains may be told to go on until they converge. They then run in rounds, with diagnostics after each."""

import math
from collections.abc import Sequence

from textual_bayes.jobs.estimate import estimate
from textual_bayes.jobs.rows import with_role
from textual_bayes.jobs.runs import Slice
from textual_bayes.sampler.diagnostics import Diagnostics
from textual_bayes.schemas.config import JobConfig
from textual_bayes.serving.connections import Models
from textual_bayes.task.definition import Example

GROWTH = 0.25
"""A round lengthens the chains by this share. Testing more often would pass more of them by luck."""
SHORTEST_ROUND = 5

OUT_OF_BUDGET = "the chains stopped before they had converged, to leave the budget for the rest of the job"


def next_round(config: JobConfig, diagnostics: Diagnostics) -> JobConfig | None:
    """Returns the settings with longer chains, unless they have converged or may take no more steps."""
    options = config.sampler
    more = max(SHORTEST_ROUND, math.ceil(GROWTH * options.steps))
    steps = min(options.steps + more, options.max_steps or 0)
    if diagnostics.verdict == "converged" or steps <= options.steps:
        return None
    return config.model_copy(update={"sampler": options.model_copy(update={"steps": steps})})


def can_afford(slice_: Slice, longer: JobConfig) -> bool:
    """Says whether the budget holds the next round, and all that must follow the chains."""
    job, examples = slice_.job, slice_.examples()
    more, certified = longer.sampler.steps - job.config.sampler.steps, len(with_role(examples, "certify"))
    rest = estimate(longer, examples, certified, slice_.assembly.models, more, job.plan)
    if not rest.phases.get("sample"):  # Steps that call no hosted model are free.
        return True
    spent = slice_.storage.spending.spent(job.id)
    return not longer.budget.shortfalls(
        spent.calls + rest.calls, spent.tokens + rest.tokens, spent.usd + (rest.usd or 0)
    )


def round_warnings(config: JobConfig, examples: Sequence[Example], models: Models) -> list[str]:
    """Returns a warning if further rounds would make hosted calls, which the estimate does not count."""
    options = config.sampler
    more = (options.max_steps or 0) - options.steps
    cost = estimate(config, examples, 0, models, more).phases.get("sample") if more > 0 else None
    if not cost:
        return []
    return [f"going on to sampler.max_steps would take up to {cost.calls:,} calls more than this estimate"]
