"""Tables and queries. The database is the truth; the broker only wakes workers."""

from textual_bayes.storage.copies import CopyStore
from textual_bayes.storage.database import Database
from textual_bayes.storage.jobs import JobStore
from textual_bayes.storage.pacing import PacingStore
from textual_bayes.storage.spending import SpendingStore
from textual_bayes.storage.steps import StepStore
from textual_bayes.storage.work import WorkQueue


class Storage:
    """All the stores, on one database that has been brought up to date."""

    def __init__(self, url: str, lease_seconds: float = 30) -> None:
        self.database = Database(url, lease_seconds)
        self.database.migrate()
        self.jobs = JobStore(self.database)
        self.copies = CopyStore(self.database)
        self.pacing = PacingStore(self.database)
        self.work = WorkQueue(self.database)
        self.steps = StepStore(self.database)
        self.spending = SpendingStore(self.database)

    def close(self) -> None:
        self.database.close()
