"""What a labelling will cost, from the size of its rows and from what its job's calls have been like."""

import math
from dataclasses import replace
from statistics import fmean

from textual_bayes.jobs.estimate import TOKENS_A_SECOND, estimate_recalibration
from textual_bayes.models.chat import Usage
from textual_bayes.models.registry import JOB_CALLS
from textual_bayes.schemas.labellings import Labelling, LabellingRequest
from textual_bayes.schemas.runs import Estimate
from textual_bayes.serving.connections import Models
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.definition import Example, Question

MARGIN = 1.1
"""A file's rows may need more calls than the job's own did, as hard rows are asked about more often."""
SEEN_ROWS = 200
CALL_SECONDS = 1.0


def estimate_labelling(
    job: StoredJob, request: LabellingRequest, storage: Storage, models: Models
) -> Estimate:
    config = job.config
    typical = Example(1, Question("x" * round(request.row_bytes)), (), "certify")
    most = estimate_recalibration(config, [typical], models, job.plan)  # For one row that all voters answer.
    share = min(1.0, MARGIN * _usual_replies(job, storage) / config.draws)
    calls = {role: share * used.calls for role, used in most.usage.items()}
    for tier in job.calibration.cascade.tiers if job.calibration and job.calibration.cascade else ():
        if tier.role == "fallback" and tier.role in calls:
            calls[tier.role] = MARGIN * tier.thousand_predictions.calls / 1000

    seen, usage = storage.jobs.describe(job.id).usage, dict[str, Usage]()
    for role, guess in most.usage.items():
        count, price = math.ceil(request.rows * calls[role]), models.price(config.roles[role])
        replies = seen[role] if role in seen and seen[role].calls else guess
        read, written = (
            round(guess.input_tokens / guess.calls),
            math.ceil(replies.output_tokens / replies.calls),
        )
        usage[role] = Usage(
            count, count * read, count * written, count * price.of(read, written) if price else 0
        )
    total, computed = sum(usage.values(), Usage()), round(request.rows * share * most.surrogate_tokens)
    local_seconds = computed / TOKENS_A_SECOND["server" if models.has_surrogate_server else "embedded"]
    hosted_seconds = sum(_seconds(used, config.roles[role].provider, models) for role, used in usage.items())
    return Estimate(
        calls=total.calls,
        tokens=total.tokens,
        usd=None if most.usd is None else total.usd,
        usage=usage,
        warnings=request.budget.shortfalls(total.calls, total.tokens, total.usd),
        surrogate_tokens=computed,
        seconds=math.ceil(local_seconds + hosted_seconds),
    )


def estimate_rest(run: Labelling, request: LabellingRequest, storage: Storage, models: Models) -> Estimate:
    """Returns the estimate for the rows that a labelling has left, under its own job and calibration."""
    own, left = storage.labellings.get(run.id), run.progress.total - run.progress.done
    job = replace(storage.jobs.get(run.job), calibration_id=own.calibration_id, calibration=own.calibration)
    rest = estimate_labelling(job, request.model_copy(update={"rows": left}), storage, models)
    # Its earlier caps stay unless they are replaced, and what it has spent counts against them.
    budget = own.config.budget.model_copy(update=request.budget.model_dump(exclude_unset=True))
    spent = [used for role, used in run.usage.items() if role in rest.usage]
    total = sum([*spent, *rest.usage.values()], Usage())
    shortfalls = budget.shortfalls(total.calls, total.tokens, total.usd) if left else []
    return rest.model_copy(update={"warnings": shortfalls})


def _usual_replies(job: StoredJob, storage: Storage) -> float:
    """Returns how many replies the job took for one of its own rows, on average."""
    if job.calibration and job.calibration.committee:
        return job.calibration.committee.calls
    counts = [len(each.answers) for each in storage.answers.behind(job, SEEN_ROWS) if each.answers]
    return fmean(counts) if counts else job.config.draws


def _seconds(used: Usage, name: str, models: Models) -> float:
    """Returns how long one worker takes over some calls, under their provider's limits."""
    provider = models.registry.providers[name]
    amounts = (used.calls, used.tokens, used.input_tokens, used.output_tokens)
    limits = zip(amounts, provider.rate_limits, strict=True)
    unlimited = CALL_SECONDS * used.calls / (provider.concurrency or JOB_CALLS)
    return max([unlimited, *(60 * amount / limit for amount, limit in limits if limit)])
