"""Opening models in a process that is no server."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from textual_bayes.models import Models
from textual_bayes.runtime.metering import Ledger
from textual_bayes.settings import Settings
from textual_bayes.storage import Storage
from textual_bayes.storage.spending import Account
from textual_bayes.usage import Usage


class _NoCaps:
    def reserve(self, accounts: Sequence[Account], most: Usage) -> None:
        assert not accounts, "a cap needs the database"

    def settle(self, accounts: Sequence[Account], unspent: Usage) -> None:
        pass


@contextmanager
def open_models(settings: Settings) -> Iterator[tuple[Models, Ledger]]:
    """The database is opened only for a provider's rate limit or daily cap, which all processes share."""
    limits = [
        limit
        for provider in settings.providers.values()
        for limit in (provider.requests_per_minute, provider.tokens_per_minute, provider.daily_usd)
    ]
    if all(limit is None for limit in limits):
        with closing(Models(settings)) as models:
            yield models, _NoCaps()
    else:
        with (
            closing(Storage(settings.database, settings.lease_seconds)) as storage,
            closing(Models(settings, storage.pacing.book)) as models,
        ):
            yield models, storage.spending
