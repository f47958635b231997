"""The real API and worker in this process, on models that a test supplies."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import httpx

from tests.support.world import WorldChat, WorldSurrogate
from textual_bayes import Client
from textual_bayes.api.app import create_app
from textual_bayes.api.backend import Backend
from textual_bayes.models import Models
from textual_bayes.service import open_backend, working
from textual_bayes.settings import Settings
from textual_bayes.web.server import listen, serving


class ScriptedModels(Models):
    """Skips HTTP, which makes long chains quick."""

    def __init__(self, settings, surrogate=None, chat=None):
        # Never called: it only makes `openai/...` a known name.
        known = Settings(providers={"openai": {"base_url": "http://127.0.0.1"}}).providers
        super().__init__(settings.model_copy(update={"providers": known}))
        self.scripted_surrogate = surrogate or WorldSurrogate()
        self.scripted_chat = chat or WorldChat()

    def surrogate(self):
        return self.scripted_surrogate

    def hosted(self, model):
        return self.scripted_chat


@dataclass
class Service:
    url: str
    backend: Backend
    client: Client
    http: httpx.Client

    def run(self, body):
        return self.client.wait(self.client.fit(**body).id)

    def prompts(self, job):
        return [sample.prompts["system"] for sample in self.client.samples(job.id)]


@contextmanager
def start_service(settings, models=None, worker=True):
    with (
        open_backend(settings, models) as backend,
        working(backend) if worker else nullcontext(),
        serving(create_app(backend), listen("127.0.0.1", 0)) as url,
        Client(url) as client,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        yield Service(url, backend, client, http)


@contextmanager
def scripted_service(home, worker=True, surrogate=None, chat=None, **settings):
    settings = Settings(home=home, **{"retry_seconds": 0.01, **settings})
    with start_service(settings, ScriptedModels(settings, surrogate, chat), worker) as service:
        yield service
