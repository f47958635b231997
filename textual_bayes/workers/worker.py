"""A Celery worker on threads, with the heartbeat that renews its leases and sweeps for lost work."""

import logging
import threading
from collections.abc import Callable

from celery.worker import state as celery_state

from textual_bayes.settings import Settings
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.records import Stage, Unit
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
        self._broker = broker
        self._runner = runner
        self._stopped = threading.Event()

        @broker.app.task(name=TASK, shared=False)  # type: ignore[untyped-decorator]
        def run_slice(job_id: str, stage: Stage, part: int) -> None:
            runner.run(Unit(job_id, stage, part))

        broker.app.set_default()  # Pool threads look up the current app.
        controller = broker.app.WorkController(
            pool_cls="threads",
            concurrency=concurrency,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        # Renewal has its own thread, so that a slow broker cannot cost a lease.
        beat = settings.lease_seconds / 3
        self._celery = threading.Thread(target=controller.start, name="celery", daemon=True)
        self._timers = [self._every(beat, runner.renew_leases), self._every(min(beat, 1.0), broker.sweep)]

    def start(self) -> None:
        celery_state.should_stop = None
        self._broker.sweep(everything=True)  # An in-memory queue died with the last process.
        for thread in (self._celery, *self._timers):
            thread.start()

    def stop(self, abandon_calls: Callable[[], None]) -> None:
        """Drop the steps in flight and hand their leases back, so that another worker goes on at once."""
        self._runner.stopping.set()
        abandon_calls()
        celery_state.should_stop = 0
        self._celery.join()
        self._stopped.set()
        for timer in self._timers:
            timer.join()

    def _every(self, seconds: float, action: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            while not self._stopped.wait(seconds):
                try:
                    action()
                except DatabaseUnavailable as error:
                    logger.warning("%s", error)
                except Exception:
                    logger.exception("%s failed", action.__name__)

        return threading.Thread(target=repeat, name=action.__name__, daemon=True)
