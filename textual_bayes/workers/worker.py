"""A Celery worker on threads, with the heartbeat that renews its leases and sweeps for lost work."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from celery.worker import state as celery_state

from textual_bayes.errors import ServerError
from textual_bayes.settings import Settings
from textual_bayes.workers.broker import TASK, Broker
from textual_bayes.workers.runner import Runner

logger = logging.getLogger(__name__)

CONCURRENCY = 32
"""Chains mostly wait on models, so one worker carries dozens."""


class Worker:
    """One at a time in a process, because Celery's stop flag is global."""

    def __init__(
        self, settings: Settings, broker: Broker, runner: Runner, concurrency: int = CONCURRENCY
    ) -> None:
        self._runner = runner
        self._stopped = threading.Event()

        @broker.app.task(name=TASK, shared=False)  # type: ignore[untyped-decorator]
        def run_slice() -> None:
            runner.run()

        broker.app.set_default()  # Pool threads look up the current app.
        self._controller = partial(
            broker.app.WorkController,
            pool_cls="threads",
            concurrency=concurrency,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        # Renewal has its own thread, so that a slow broker cannot cost a lease.
        beat = settings.lease_seconds / 3
        self._celery = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._timers = [
            self._every(beat, runner.renew_leases),
            self._every(min(beat, 1.0), broker.sweep),
            self._every(beat, runner.purge_predictions),
        ]

    def start(self) -> None:
        celery_state.should_stop = None
        for thread in (self._celery, *self._timers):
            thread.start()

    def stop(self, abandon_calls: Callable[[], None], grace: float = 0) -> None:
        """Give the steps in flight `grace` seconds, drop the rest, and hand every lease back."""
        self._runner.stopping.set()
        celery_state.should_stop = 0
        deadline = time.monotonic() + grace
        while not self._runner.is_idle and time.monotonic() < deadline:
            time.sleep(0.05)
        abandon_calls()
        self._celery.join()
        self._stopped.set()
        for timer in self._timers:
            timer.join()

    def _consume(self) -> None:
        # Celery gives up, silently, on broker errors that are not a lost connection, such as a failover's.
        while not self._runner.stopping.is_set():
            try:
                self._controller().start()
            except Exception:
                logger.exception("Celery failed")
            if not self._runner.stopping.wait(1):
                logger.warning("Celery stopped by itself, so it is being started again")

    def _every(self, seconds: float, action: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            while not self._stopped.wait(seconds):
                try:
                    action()
                except ServerError as error:
                    logger.warning("%s", error)
                except Exception:
                    logger.exception("%s failed", action.__name__)

        return threading.Thread(target=repeat, name=action.__name__, daemon=True)
