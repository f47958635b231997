"""The commands that run until they are stopped, and `migrate`."""

import logging
import time
from contextlib import ExitStack, closing, suppress
from typing import Annotated

import typer

from textual_bayes.errors import ConfigurationError

logger = logging.getLogger(__name__)

Host = Annotated[str, typer.Option(help="The address to listen on. Beyond loopback, it needs a key.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]


def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve the API. With no broker set, run the worker too."""
    from textual_bayes.api.app import create_app
    from textual_bayes.cli.discovery import announcing
    from textual_bayes.service import open_backend, working
    from textual_bayes.settings import PREFIX, load_settings
    from textual_bayes.web.server import listen, serving

    settings = load_settings()
    listener = listen(host, port, missing_keys=None if settings.api_keys else f"{PREFIX}API_KEYS")
    _log_as_a_service()
    with ExitStack() as stack:
        backend = stack.enter_context(open_backend(settings))
        if settings.broker_url is None:
            backend.models.surrogate()
            stack.enter_context(working(backend))
        app = create_app(backend)
        url = stack.enter_context(serving(app, listener))
        stack.enter_context(announcing(settings.home, url, app.state.instance))
        _run_until_stopped(f"Serving on {url}")


def worker(concurrency: Annotated[int, typer.Option(min=1, help="Chains to carry at once.")] = 32) -> None:
    """Run a worker."""
    from textual_bayes.service import open_backend, working
    from textual_bayes.settings import PREFIX, load_settings

    settings = load_settings()
    if settings.broker_url is None:
        raise ConfigurationError(f"a worker needs {PREFIX}BROKER_URL; without one, `serve` runs its own")
    _log_as_a_service()
    with open_backend(settings) as backend:
        backend.models.surrogate()
        with working(backend, concurrency):
            _run_until_stopped(f"Working on up to {concurrency} chains")


def surrogate(host: Host = "127.0.0.1", port: Port = 8001) -> None:
    """Serve the surrogate model to workers."""
    from textual_bayes.models import Models
    from textual_bayes.settings import PREFIX, load_settings, reveal
    from textual_bayes.surrogate.service import create_app
    from textual_bayes.web.server import listen, serving

    settings = load_settings()
    key = reveal(settings.surrogate_api_key)
    listener = listen(host, port, missing_keys=None if key else f"{PREFIX}SURROGATE_API_KEY")
    _log_as_a_service()
    with closing(Models(settings)) as models:
        engine = models.load_engine()
        with serving(create_app(engine, [key] if key else []), listener) as url:
            _run_until_stopped(f"Serving {engine.info().model} on {url}")


def migrate() -> None:
    """Bring the database's schema up to date."""
    from textual_bayes.settings import load_settings
    from textual_bayes.storage import Storage

    with closing(Storage(load_settings().database)) as storage:
        print(f"{storage.database} is up to date.")


def _log_as_a_service() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("textual_bayes").setLevel(logging.INFO)


def _run_until_stopped(announcement: str) -> None:
    with suppress(KeyboardInterrupt):
        logger.info("%s", announcement)
        # A signal that lands on another thread does not wake this one from an endless wait.
        while True:
            time.sleep(0.2)
    logger.info("Stopping")
