"""The report of a cascade's two tiers: what share of the inputs each model answers, and at what cost."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import Calibration, Conditions, Tier, TierName, decide, escalates
from textual_bayes.common.text import percent
from textual_bayes.models.chat import Usage

ModelNames = tuple[str, str]
"""The names of the first model and of the fallback."""


def with_tiers(
    result: Calibration,
    attempts: Sequence[Attempt],
    models: ModelNames,
    costs: Sequence[tuple[Usage, Usage]] | None = None,
) -> Calibration:
    """Returns a cascade's calibration with its tiers, from rows that were put to both models.

    `costs` holds what each model would use for a thousand of each row, if the attempts do not say.
    """
    cascade = result.cascade
    assert cascade is not None
    attempts = [each for each in attempts if each.error is None]
    seconds = [each.fallback for each in attempts if each.fallback]
    conditions = Conditions.of_all([result.conditions, *(each.conditions for each in seconds)])
    result = replace(result, conditions=conditions)
    costs = costs or list(map(_costs, attempts))
    is_handed = [escalates(result, each.evidence(result.rule)) for each in attempts]
    served = [each.as_served(result) for each in attempts]
    given = [each for each in served if not decide(result, each.evidence(result.rule)).abstain]

    def mean(usages: Sequence[Usage]) -> Usage:
        return thousandfold(sum(usages, Usage()), 1000 * len(attempts))

    def tier(role: TierName, model: str, asked: Sequence[Usage]) -> Tier:
        wrong = [not each.correct for each in given if each.answered_by == role]
        shares = len(asked) / len(attempts), len(wrong) / len(attempts)
        return Tier(role, model, *shares, fmean(wrong) if wrong else None, mean(asked))

    first = tier("answer", models[0], [own for own, _ in costs])
    second = tier(
        "fallback", models[1], [own for (_, own), is_so in zip(costs, is_handed, strict=True) if is_so]
    )
    sentence = (
        f"The first model answers {percent(first.answered)} of the rows. The fallback model gets "
        f"{percent(second.asked)} and answers {percent(second.answered)}."
    )
    if refusals := [each.error for each in seconds if each.error]:
        sentence += f" It refused {len(refusals):,} ({refusals[0]})."
    graded = [bool(each.correct) for each in served if each.answer is not None and each.correct is not None]
    return replace(
        result,
        accuracy=fmean(graded),
        summary=f"{result.summary} {sentence}",
        cascade=replace(cascade, tiers=(first, second), fallback_only=mean([own for _, own in costs])),
    )


def thousandfold(used: Usage, inputs: float) -> Usage:
    """Returns what a thousand inputs use, if so many inputs used this much."""
    scale = 1000 / inputs
    counts = (round(scale * each) for each in (used.calls, used.input_tokens, used.output_tokens))
    calls, read, written = counts
    return Usage(calls, read, written, scale * used.usd, round(scale * used.cached_tokens))


def _costs(attempt: Attempt) -> tuple[Usage, Usage]:
    second = attempt.fallback.usage if attempt.fallback else Usage()
    return thousandfold(attempt.usage - second, 1), thousandfold(second, 1)
