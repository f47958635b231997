"""The real API and worker in this process, on a database that outlasts an interruption."""

import time
from contextlib import contextmanager

from textual_bayes import Client
from textual_bayes.api.app import create_app
from textual_bayes.server import open_backend, working
from textual_bayes.settings import Settings
from textual_bayes.web.server import listen, serving

CONCURRENCY = 10
"""Enough to fill the engine's passes. More only adds to what each pass attends to."""


@contextmanager
def service(home, **settings):
    with (
        open_backend(Settings(home=home, slice_seconds=120, **settings)) as backend,
        working(backend, CONCURRENCY),
        serving(create_app(backend), listen("127.0.0.1", 0)) as url,
        Client(url) as client,
    ):
        yield client, backend


def finish(client, started, watch=lambda run: None):
    def pause(run):
        watch(run)
        time.sleep(2)  # Polling costs the cores too.

    if started.status not in ("succeeded", "queued", "running"):
        client.resume(started)
    ended = client.wait(started, on_progress=pause)
    if ended.status != "succeeded":
        raise RuntimeError(f"{ended.id} ended as {ended.status}: {ended.error}")
    return ended
