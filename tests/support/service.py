"""The real API and worker in this process, on models that a test supplies."""

from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

import httpx
from sqlalchemy import insert, select

from tests.support.waiting import until
from tests.support.world import WorldChat, WorldSurrogate
from textual_bayes import Client
from textual_bayes.api.app import create_app
from textual_bayes.api.dependencies import Backend
from textual_bayes.errors import require
from textual_bayes.models.http import Retries
from textual_bayes.server import open_backend, working
from textual_bayes.serving.connections import Models
from textual_bayes.settings import Settings
from textual_bayes.storage.tables import metadata
from textual_bayes.web.server import listen, serving
from textual_bayes.workers.runner import Runner


class ScriptedModels(Models):
    """These models skip HTTP. A test may swap them at any time."""

    can_hedge = False

    def __init__(self, settings, ledger=None, surrogate=None, chat=None):
        super().__init__(settings, ledger)
        self.retries = Retries(attempts=1)  # A scripted failure is one that outlasted its retries.
        self.scripted_surrogate = surrogate or WorldSurrogate()
        self.scripted_chat = chat or WorldChat()

    @property
    def has_surrogate(self):
        return True

    def surrogate(self):
        return self.scripted_surrogate

    async def connect_surrogate(self):
        return self.scripted_surrogate

    def hosted(self, model, urgent):
        return self

    async def send(self, request):
        return require(await self.scripted_chat.complete([request]))[0]


@dataclass
class Service:
    url: str
    backend: Backend
    client: Client
    http: httpx.Client
    _slices: list
    _fitted: dict = field(default_factory=dict)

    def run(self, body):
        return self.client.wait(self.client.fit(**body).id)

    def wait_for_slices(self):
        """Waits until the worker is idle. A run that one unit stops has ended before its other slices do."""
        until(lambda: not self._slices)

    def run_to_rest(self, body):
        """Runs a job that will be stopped, and returns it once all its slices have stored what they used."""
        job = self.run(body)
        self.wait_for_slices()
        return self.client.job(job.id)

    def run_once(self, body):
        """Runs a job in an empty database. Later calls put its rows back instead, which is much quicker."""
        with self.backend.storage.database.writing() as connection:
            for table, rows in self._fitted.get(repr(body), ()):
                # In one statement, since a job and its calibration refer to each other.
                connection.execute(insert(table).values(list(map(dict, rows))))
        if repr(body) not in self._fitted:
            self.run(body)
            with self.backend.storage.database.reading() as connection:
                tables = [table for table in metadata.sorted_tables if table.foreign_keys]
                found = [(table, connection.execute(select(table)).mappings().all()) for table in tables]
            self._fitted[repr(body)] = [(table, rows) for table, rows in found if rows]
        return next(self.client.jobs())

    def prompts(self, job):
        return [sample.prompts["system"] for sample in self.client.samples(job.id)]


@contextmanager
def _watched_worker(backend, **options):
    """Runs a worker, and gives a list that has an item for each of its slices, from before the claim."""
    slices = []

    class Watched(Runner):
        def run(self):
            slices.append(None)
            try:
                super().run()
            finally:
                slices.pop()

    with ExitStack() as stack:
        with patch("textual_bayes.server.Runner", Watched):
            stack.enter_context(working(backend, **options))
        yield slices


@contextmanager
def start_service(settings, open_models=Models, worker=True, **worker_options):
    key = next((named.key.get_secret_value() for named in settings.all_keys.values()), None)
    with (
        open_backend(settings, open_models) as backend,
        _watched_worker(backend, **worker_options) if worker else nullcontext([]) as slices,
        serving(create_app(backend), listen("127.0.0.1", 0)) as url,
        Client(url, key) as client,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        yield Service(url, backend, client, http, slices)


@contextmanager
def scripted_service(home, worker=True, concurrency=32, chat=None, models=ScriptedModels, **settings):
    # The provider is never called: it only makes `openai/...` a known name.
    usual = {"retry_seconds": 0.01, "providers": {"openai": {"base_url": "http://127.0.0.1"}}}
    with start_service(
        Settings(home=home, **usual | settings), partial(models, chat=chat), worker, concurrency=concurrency
    ) as service:
        yield service
