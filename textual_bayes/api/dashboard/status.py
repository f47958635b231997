"""The status of a run: its rate of progress, its spending, and whether it has stalled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from textual_bayes.api.dependencies import Backend
from textual_bayes.display import budgets, formatting
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.config import JobConfig
from textual_bayes.schemas.runs import Run
from textual_bayes.storage.monitoring import ProgressRate, progress_rates
from textual_bayes.storage.runs import V


class Spend(NamedTuple):
    text: str
    share: float | None
    """The share used of the budget cap that is nearest to being reached."""


@dataclass(frozen=True)
class RunStatus(Generic[V]):
    work: V
    rate: ProgressRate | None
    lease_seconds: float

    @property
    def stall(self) -> str | None:
        """Returns why an active run is making no progress, or None if it has not stalled."""
        if not (self.work.is_active and self.rate):
            return None
        if self.work.waiting:
            return f"Waiting to retry: {self.work.waiting}"
        if not self.rate.is_stalled(self.lease_seconds):
            return None
        holder = (
            "A worker holds it, but it has made"
            if self.rate.is_held
            else "No worker holds it, and it has made"
        )
        return f"{holder} no step for {formatting.duration(self.rate.silence)}"

    @property
    def state(self) -> str:
        return "stalled" if self.stall else self.work.status

    @property
    def time_left(self) -> str | None:
        seconds = self.rate.seconds_left if self.rate and self.state == "running" else None
        return None if seconds is None else f"about {formatting.duration(seconds)}"

    @property
    def acceptance(self) -> float | None:
        return self.rate.acceptance if self.rate else None


def run_statuses(works: Sequence[V], backend: Backend) -> list[RunStatus[V]]:
    rates = progress_rates(backend.storage.database, [work.id for work in works])
    return [RunStatus(work, rates.get(work.id), backend.settings.lease_seconds) for work in works]


def spend(job: Run, config: JobConfig | None = None, charged: Usage | None = None) -> Spend:
    """Returns what a run has spent on hosted models, which alone are capped. A job brings its own config."""
    config = config or JobConfig.model_validate(getattr(job, "config", None))
    hosted = [role for role, model in config.roles.items() if not model.is_local]
    if not (hosted or budgets.hosted_roles(job)):
        return Spend("local only", None)
    used = budgets.spent(job, hosted)
    if charged and charged.calls < used.calls:  # Two jobs share a role's usage, even if one's model is local.
        used = charged
    spent = {"max_usd": used.usd, "max_calls": used.calls, "max_tokens": used.tokens}
    shares = {name: spent[name] / cap if cap else 1.0 for name, cap in job.budget.items() if cap is not None}
    if not shares:
        return Spend(formatting.dollars(used.usd) if used.usd else f"{used.calls:,} calls", None)
    name = max(shares, key=shares.__getitem__)
    amounts = spent[name], job.budget[name] or 0
    if name == "max_usd":
        return Spend(" of ".join(map(formatting.dollars, amounts)), shares[name])
    return Spend("{:,} of {:,} {}".format(*amounts, name.removeprefix("max_")), shares[name])
