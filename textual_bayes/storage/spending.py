"""What jobs have used, and the accounts that hold spending under a cap."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Table, delete, insert, select
from sqlalchemy.exc import IntegrityError

from textual_bayes.errors import BudgetExhausted
from textual_bayes.schemas.options import Budget
from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import AnyRow, spending, usage
from textual_bayes.usage import Usage


@dataclass(frozen=True)
class Account:
    id: str
    label: str
    """How an error refers to it."""
    cap: Budget


class SpendingStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(
        self, job_id: str, by_role: Mapping[str, Usage], parameters: Mapping[str, Any] | None = None
    ) -> None:
        """Add to a job's usage. It takes no lease: the money was spent whoever holds the chain."""
        if not by_role:
            return
        with suppress(IntegrityError), self._database.writing() as connection:  # The job may be gone.
            for role, used in sorted(by_role.items()):
                self._add(
                    connection,
                    usage,
                    {"job_id": job_id, "role": role},
                    asdict(used),
                    parameters=(parameters or {}).get(role),
                )

    def has_used(self, job_id: str, role: str) -> bool:
        query = select(usage.c.calls).where(usage.c.job_id == job_id, usage.c.role == role)
        with self._database.reading() as connection:
            return bool(connection.scalar(query))

    def reserve(self, accounts: Sequence[Account], most: Usage) -> None:
        """Charge the most that some calls can cost to every account, or to none if that passes a cap."""
        if not accounts:
            return
        with self._database.writing() as connection:
            for account in accounts:
                total = self._charge(connection, account, most)
                for name, value in (("calls", total.calls), ("tokens", total.tokens), ("usd", total.usd)):
                    cap = getattr(account.cap, f"max_{name}")
                    if cap is not None and value > cap:
                        raise BudgetExhausted(
                            f"the next calls could pass {account.label} (max_{name} = {cap:,})"
                        )

    def refund(self, accounts: Sequence[Account], unspent: Usage) -> None:
        if not accounts:
            return
        with self._database.writing() as connection:
            for account in accounts:
                self._charge(connection, account, Usage() - unspent)

    def _charge(self, connection: Connection, account: Account, cost: Usage) -> AnyRow:
        amounts = {"calls": cost.calls, "tokens": cost.tokens, "usd": cost.usd}
        return self._add(connection, spending, {"account": account.id}, amounts)

    def _add(
        self,
        connection: Connection,
        table: Table,
        key: dict[str, str],
        amounts: Mapping[str, float],
        **latest: Any,
    ) -> AnyRow:
        statement = self._database.upsert(table).values(**key, **amounts, **latest)
        sums = {name: table.c[name] + statement.excluded[name] for name in amounts} | {
            name: statement.excluded[name] for name in latest
        }
        return connection.execute(
            statement.on_conflict_do_update(index_elements=list(key), set_=sums).returning(table)
        ).one()


def open_account(connection: Connection, job_id: str, roles: Sequence[str]) -> None:
    """A job without a cap keeps no account. When it gets one, what these roles used counts against it."""
    rows = connection.execute(select(usage).where(usage.c.job_id == job_id, usage.c.role.in_(roles)))
    used = sum((Usage(row.calls, row.input_tokens, row.output_tokens, row.usd) for row in rows), Usage())
    connection.execute(delete(spending).where(spending.c.account == job_id))
    connection.execute(
        insert(spending).values(account=job_id, calls=used.calls, tokens=used.tokens, usd=used.usd)
    )
