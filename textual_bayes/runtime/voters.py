"""A succeeded job's samples, and the models that answer under them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from textual_bayes.evaluation.baselines import Ensemble
from textual_bayes.models import Models
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.runtime.caps import payer_accounts
from textual_bayes.runtime.metering import Ledger, Meter
from textual_bayes.storage import Storage
from textual_bayes.storage.records import Payer, StoredJob


@dataclass(frozen=True)
class Voters:
    job: StoredJob
    ensemble: Callable[[int], Ensemble]
    """The samples that give so many answers."""
    models: Models
    ledger: Ledger
    payer: Payer | None = None

    def assemble(self) -> Assembly:
        """With a meter of its own, for one answer."""
        return Assembly(self.job.config, self.models, Meter(self.ledger, payer_accounts(self.payer)))


def find_voters(reference: str, storage: Storage, models: Models, payer: Payer | None) -> Voters:
    """The job is looked up once, so a name that moves cannot split a batch."""
    job = storage.jobs.get_succeeded(reference, "answer")
    ensemble = partial(storage.steps.ensemble, job.id, job.config.sampler)
    return Voters(job, ensemble, models, storage.spending, payer)
