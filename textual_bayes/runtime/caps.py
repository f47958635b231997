"""The caps that a hosted call is charged against: its job's, its caller's and its provider's."""

from datetime import UTC, datetime

from textual_bayes.models import Models
from textual_bayes.schemas.options import Budget
from textual_bayes.schemas.requests import JobConfig
from textual_bayes.storage.records import Payer
from textual_bayes.storage.spending import Account


def check_models(models: Models, config: JobConfig, payer: Payer | None, without: str = "") -> None:
    """Every model is known, and has a price if any cap is in dollars."""
    key_cap = "this key's daily cap" if payer and payer.daily_usd is not None else None
    cap = "budget.max_usd" if config.budget.max_usd is not None else key_cap
    models.check(config.model_places(without), cap)


def job_account(job_id: str, budget: Budget) -> Account:
    return Account(job_id, "the job's budget", budget)


def payer_accounts(payer: Payer | None) -> list[Account]:
    return daily_accounts("key", payer.name, payer.daily_usd) if payer else []


def daily_accounts(kind: str, name: str, usd: float | None) -> list[Account]:
    """Today's account, by UTC; or none, where there is no cap."""
    if usd is None:
        return []
    today = datetime.now(UTC).date()
    return [Account(f"{kind}:{name}:{today}", f"today's cap of the {kind} {name!r}", Budget(max_usd=usd))]
