"""Tables and queries. The database is the truth; the broker only wakes workers."""

from typing import Any

from textual_bayes.storage.answers import AnswerStore
from textual_bayes.storage.calibrations import CalibrationStore
from textual_bayes.storage.database import Database
from textual_bayes.storage.deciders import DeciderStore
from textual_bayes.storage.jobs import JobStore
from textual_bayes.storage.labellings import LabellingStore
from textual_bayes.storage.leases import WorkQueue
from textual_bayes.storage.monitoring import OperationsStore
from textual_bayes.storage.predictions import PredictionStore
from textual_bayes.storage.records import ID_PREFIXES
from textual_bayes.storage.runs import RunStore, as_evaluation
from textual_bayes.storage.spending import SpendingStore
from textual_bayes.storage.steps import StepStore


class Storage:
    """Storage holds all the stores, on one database that it brings up to date."""

    def __init__(self, url: str, lease_seconds: float = 30) -> None:
        self.database = Database(url, lease_seconds)
        self.database.migrate()
        self.jobs = JobStore(self.database)
        self.evaluations = RunStore(self.database, "evaluation", as_evaluation)
        self.calibrations = CalibrationStore(self.database)
        self.labellings = LabellingStore(self.database)
        self.runs: list[RunStore[Any]] = [self.jobs, self.evaluations, self.calibrations, self.labellings]
        self.predictions = PredictionStore(self.database)
        self.answers = AnswerStore(self.database)
        self.deciders = DeciderStore(self.database)
        self.work = WorkQueue(self.database)
        self.steps = StepStore(self.database)
        self.operations = OperationsStore(self.database)
        self.spending = SpendingStore(self.database, lease_seconds)

    def store_of(self, id: str) -> RunStore[Any]:
        return next(store for store in self.runs if id.startswith(ID_PREFIXES[store.kind]))

    def purge(self) -> None:
        """Deletes what has expired."""
        self.predictions.purge()
        self.operations.purge()
        self.spending.purge()

    def close(self) -> None:
        self.database.close()
