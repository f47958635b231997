"""What the routes work with."""

from dataclasses import dataclass

from textual_bayes.metrics import taking_tallies
from textual_bayes.models import Models
from textual_bayes.settings import Settings
from textual_bayes.storage import Storage
from textual_bayes.web.probes import Checks
from textual_bayes.workers.broker import Broker


@dataclass(frozen=True)
class Backend:
    settings: Settings
    storage: Storage
    models: Models
    broker: Broker

    @property
    def checks(self) -> Checks:
        return {
            "database": self.storage.database.ping,
            "broker": self.broker.backlog,
            "surrogate": lambda: self.models.surrogate().info(),
        }

    def report_activity(self) -> None:
        with taking_tallies() as tallies:
            if tallies:
                self.storage.operations.record(tallies)
