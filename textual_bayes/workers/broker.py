"""Waking workers through Celery. The sweeper covers a lost message, and leases a repeated one."""

import logging
import secrets
from collections.abc import Iterable

from celery import Celery
from kombu.exceptions import OperationalError

from textual_bayes.storage.records import Unit
from textual_bayes.storage.work import WorkQueue

logger = logging.getLogger(__name__)

TASK = "textual_bayes.run_slice"


class Broker:
    """Without a URL, the queue lives in this process's memory."""

    def __init__(self, url: str | None, work: WorkQueue, patience: float) -> None:
        self.app = _create_app(url)
        self._work = work
        self._patience = patience
        self.woken_jobs: set[str] | None = None
        """If a set, it gathers the jobs woken from here, and sweeps keep to those."""

    def wake_job(self, job_id: str) -> None:
        if self.woken_jobs is not None:
            self.woken_jobs.add(job_id)
        self.publish(self._work.take_due(self._patience, [job_id]))

    def sweep(self, everything: bool = False) -> None:
        """Queue whatever is unfinished and unleased. `everything`: also what should be queued already."""
        jobs = None if self.woken_jobs is None else self.woken_jobs.copy()
        self.publish(self._work.take_due(0 if everything else self._patience, jobs))

    def publish(self, units: Iterable[Unit]) -> None:
        try:
            for unit in units:
                self.app.send_task(TASK, list(unit), retry=False)
        except (OperationalError, OSError) as error:
            logger.warning("The broker is unavailable, so the work waits for a sweep: %s", error)

    def close(self) -> None:
        self.app.close()


def _create_app(url: str | None) -> Celery:
    app = Celery("textual_bayes", set_as_current=False)
    app.conf.update(
        broker_url=url or "memory://localhost",
        accept_content=["json"],
        task_ignore_result=True,
        # Together, these keep a worker from holding messages that it has no thread for.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    if url:
        # Without time-outs, a publish can hang for ever on a dead connection.
        options = {"socket_timeout": 5, "socket_connect_timeout": 2, "max_retries": 0}
        app.conf.update(task_default_queue="textual-bayes", broker_transport_options=options)
    else:
        # In-memory queues are shared by every app in the process.
        queue = f"textual-bayes-{secrets.token_hex(4)}"
        app.conf.update(task_default_queue=queue, broker_transport_options={"polling_interval": 0.02})
    return app
