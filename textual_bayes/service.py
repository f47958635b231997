"""Starting and stopping the parts of the service. One process may run the API, a worker, or both."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from textual_bayes.api.backend import Backend
from textual_bayes.models import Models
from textual_bayes.settings import Settings, reveal
from textual_bayes.storage import Storage
from textual_bayes.workers.broker import Broker
from textual_bayes.workers.runner import Runner
from textual_bayes.workers.worker import CONCURRENCY, Worker


@contextmanager
def open_backend(settings: Settings, models: Models | None = None) -> Iterator[Backend]:
    """Migrate the database and open everything. No model is loaded until it is needed."""
    with (
        closing(models or Models(settings)) as models,
        closing(Storage(settings.database)) as storage,
        closing(Broker(reveal(settings.broker_url), storage.work, settings.lease_seconds)) as broker,
    ):
        yield Backend(settings, storage, models, broker)


@contextmanager
def working(backend: Backend, concurrency: int = CONCURRENCY) -> Iterator[None]:
    """Run a worker. Leaving the block closes the backend's models, to cut short the calls in flight."""
    runner = Runner(backend.settings, backend.storage, backend.models, backend.broker)
    worker = Worker(backend.settings, backend.broker, runner, concurrency)
    worker.start()
    try:
        yield
    finally:
        worker.stop(abandon_calls=backend.models.close)
