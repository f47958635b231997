"""What a job's answers cost, and how a cascade shares them between its two models."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from textual_bayes.calibration.decider import Calibration
from textual_bayes.common.text import percent
from textual_bayes.display.formatting import Table, dollars
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.config import LOCAL
from textual_bayes.schemas.jobs import Job


class Thousand(NamedTuple):
    """This is what a thousand answers ask of hosted models, and how that is known."""

    calls: float
    usd: float
    basis: str

    @property
    def headline(self) -> str:
        return dollars(self.usd) if self.usd else f"{self.calls:,.0f} calls" if self.calls else "No charge"

    def __str__(self) -> str:
        if not self.calls:
            return "A thousand answers take no hosted calls: the local model gives them."
        price = f"cost about {dollars(self.usd)}, in" if self.usd else "take about"
        unpriced = "" if self.usd else " The settings have no price for them."
        return f"A thousand answers {price} {self.calls:,.0f} calls, {self.basis}.{unpriced}"


def thousand_answers(job: Job, rows: Sequence[Usage] = ()) -> Thousand | None:
    """Returns the best-founded figure that there is. `rows` is what each calibration row used, if known."""
    calibration, models = job.calibration, job.config["models"]
    measured = "as measured on its calibration rows"
    if calibration and calibration.cascade and (tiers := calibration.cascade.tiers):
        total = sum((tier.thousand_predictions for tier in tiers if tier.model != LOCAL), Usage())
        return Thousand(total.calls, total.usd, measured)
    guess = job.estimate.thousand_predictions if job.estimate else None
    # With a judge or several stages, what a row or a role has used is not just one answer's calls.
    if not (models.get("judge") or job.config.get("pipeline") or job.config.get("objective") == "claims"):
        if models["answer"]["name"] == LOCAL and not models.get("fallback"):
            return Thousand(0, 0.0, measured)
        if used := [each for each in rows if each.calls]:
            total = sum(used, Usage())
            return Thousand(1000 * total.calls / len(used), 1000 * total.usd / len(used), measured)
        if calibration and calibration.committee and (own := job.usage.get("answer")) and own.calls:
            calls = 1000 * calibration.committee.calls
            return Thousand(calls, calls * own.usd / own.calls, "at the mean cost of its calls so far")
    return Thousand(guess.calls, guess.usd, "by its estimate") if guess else None


def tier_table(calibration: Calibration | None) -> Table:
    tiers = calibration.cascade.tiers if calibration and calibration.cascade else ()
    rows = [
        (
            tier.model if tier.role == "answer" else f"{tier.model}, the fallback",
            *map(percent, (tier.asked, tier.answered, tier.error)),
            "no charge" if tier.model == LOCAL else _cost(tier.thousand_predictions),
        )
        for tier in tiers
    ]
    return Table("Which model answers", ("model", "asked", "answers", "wrong", "cost"), rows)


def saving(calibration: Calibration | None) -> Iterator[str]:
    """Yields a sentence that sets a cascade's cost beside that of asking its fallback every time."""
    cascade = calibration.cascade if calibration else None
    if cascade and cascade.tiers and (alone := cascade.fallback_only) and alone.usd:
        share = sum(tier.thousand_predictions.usd for tier in cascade.tiers) / alone.usd
        yield f"That is {share:.0%} of the {dollars(alone.usd)} that the fallback model alone would cost."


def _cost(usage: Usage) -> str:
    return dollars(usage.usd) if usage.usd else f"{usage.calls:,} calls"
