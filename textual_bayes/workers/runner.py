"""One slice of work, from its claim to its outcome, and what each kind of failure does to the job."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from textual_bayes.common.concurrency import on_calling_thread
from textual_bayes.common.telemetry import add_to_log_context, log_context, tracing
from textual_bayes.errors import (
    BudgetExhausted,
    Interrupted,
    ModelError,
    ModelUnavailable,
    NotFound,
    TextualBayesError,
)
from textual_bayes.jobs.answering import MostlyRefused
from textual_bayes.jobs.kinds import RUN_KINDS
from textual_bayes.jobs.runs import Slice
from textual_bayes.models.budgets import Account
from textual_bayes.models.faults import Busy
from textual_bayes.models.metering import Meter, Replies
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.connections import Models
from textual_bayes.settings import Settings
from textual_bayes.storage import Storage
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.storage.leases import Lease, LeaseLost
from textual_bayes.storage.records import Unit
from textual_bayes.workers.broker import Broker

logger = logging.getLogger(__name__)

WAVE_CALLS = 16
RESERVATION_SECONDS = 120
LEASE_CHECK_SECONDS = 0.2
MOST_CRASHES = 5
REMEMBERED_UNITS = 512
FIRST_CONTACT_SECONDS = 10
"""How long to wait for a model that has never answered this job. Most likely its address is wrong."""


class Runner:
    def __init__(self, settings: Settings, storage: Storage, models: Models, broker: Broker) -> None:
        self._settings = settings
        self._storage = storage
        self._models = models
        self._broker = broker
        self._paid: OrderedDict[Unit, Replies] = OrderedDict()
        """The replies of units that met a fault, so that trying again does not pay for them again."""
        self._shared: dict[str, Any] = {}
        self._held: set[Lease] = set()
        self.stopping = threading.Event()

    @property
    def busy(self) -> int:
        """The units in hand."""
        return len(self._held)

    def run(self) -> None:
        """Claim a unit and work on it for a slice. With nothing to claim, do nothing."""
        if self.stopping.is_set():
            return
        with log_context():
            try:
                if lease := self._storage.work.claim(self._settings.lease_seconds, self._broker.own_jobs):
                    add_to_log_context(**lease.unit._asdict())
                    self._held.add(lease)
                    try:
                        about = {f"textual_bayes.{name}": each for name, each in lease.unit._asdict().items()}
                        with tracing(lease.unit.stage, about):
                            self._work(lease)
                    finally:
                        self._held.discard(lease)
            except (LeaseLost, NotFound) as error:
                logger.info("Dropped the step in flight: %s", error)
            except DatabaseUnavailable as error:
                logger.warning("Left the work to the sweeper: %s", error)

    def renew_leases(self) -> None:
        for lease in self._held.copy():
            with suppress(LeaseLost):
                self._storage.work.renew(lease, self._settings.lease_seconds)

    def _work(self, lease: Lease) -> None:
        work = self._storage.work
        if lease.crashes >= MOST_CRASHES:
            cause = lease.fault or "its worker died, perhaps for want of memory"
            place = f"{lease.unit.stage} {lease.unit.part}"
            work.stop_job(lease, "failed", f"{place} crashed {lease.crashes} times in a row: {cause}")
            return

        slice_ = self._open(lease)
        try:
            finished = self._attempt(slice_)
        except (LeaseLost, NotFound, DatabaseUnavailable):
            raise
        except Interrupted:
            work.release(lease, woken=False)
        except ModelUnavailable as error:
            self._wait_out(slice_, error)
        except MostlyRefused as error:
            work.reopen_answers(lease, error.places, str(error))
            logger.warning("Stopped the job: %s", error)
        except TextualBayesError as error:
            is_spent = isinstance(error, BudgetExhausted)
            work.stop_job(lease, "budget_exhausted" if is_spent else "failed", str(error))
            logger.warning("Stopped the job: %s", error)  # Only the first of its units gets this far.
        except Exception as error:
            fault = f"an internal error ({type(error).__name__}); the worker's log has the details"
            # First, because a lost lease explains it: a deleted job's rows vanish under its slices.
            work.postpone(lease, self._settings.retry_seconds, fault, crashed=True)
            logger.exception("A slice crashed")
        else:
            self._pass_on(lease, finished)

    def _open(self, lease: Lease) -> Slice:
        job = self._storage.store_of(lease.unit.job_id).get(lease.unit.job_id)
        payer, budget = job.payer, job.config.budget
        # The operator may have changed the cap since. A worker that was not told of it keeps the stored one.
        if payer and (
            (cap := self._settings.daily_cap(payer.name)) is not None or payer.name in self._settings.all_keys
        ):
            payer = replace(payer, daily_usd=cap)
        meter = Meter(
            payer,
            Account(job.id, "the job's budget", budget) if budget.has_cap else None,
            wave=WAVE_CALLS,
            patience=RESERVATION_SECONDS,
            before_wave=self._lease_check(lease),
            # They stay until the unit ends, since a slice may be over before it has asked for them.
            replies=self._paid.get(lease.unit, {}),
        )
        deadline = time.monotonic() + self._settings.slice_seconds
        return Slice(
            lease,
            job,
            RUN_KINDS[job.kind],
            Assembly(job.config, self._models, urgent=False, plan=job.plan),
            meter,
            self._storage,
            is_over=lambda: self.stopping.is_set() or time.monotonic() >= deadline,
            shared=self._shared,
        )

    def _lease_check(self, lease: Lease) -> Callable[[], Awaitable[None]]:
        """Returns a check that stops a cancelled run from spending in the middle of a step."""
        checked_at = time.monotonic()

        async def check() -> None:
            nonlocal checked_at
            if time.monotonic() - checked_at > LEASE_CHECK_SECONDS:
                await on_calling_thread(lambda: self._storage.work.renew(lease, self._settings.lease_seconds))
                checked_at = time.monotonic()

        return check

    def _attempt(self, slice_: Slice) -> bool:
        try:
            return slice_.kind.phases[slice_.lease.unit.stage](slice_)
        except (ModelError, BudgetExhausted):
            self._paid[slice_.lease.unit] = slice_.meter.replies or {}
            if len(self._paid) > REMEMBERED_UNITS:
                self._paid.popitem(last=False)
            raise
        finally:
            slice_.record_usage()

    def _pass_on(self, lease: Lease, finished: bool) -> None:
        if finished:
            self._paid.pop(lease.unit, None)
            logger.info("Finished %s %d", lease.unit.stage, lease.unit.part)
            self._broker.wake_job(lease.unit.job_id)
        elif self.stopping.is_set():
            self._storage.work.release(lease, woken=False)
        else:
            # To the back of the queue, so that other jobs get their turn.
            self._storage.work.release(lease, woken=True)
            self._broker.publish(1)

    def _wait_out(self, slice_: Slice, error: ModelUnavailable) -> None:
        """Retries the step later, since a model that is down is no evidence about a prompt.

        This is the one retry loop around a run.
        """
        lease, work, settings = slice_.lease, self._storage.work, self._settings
        patience = settings.outage_seconds
        hint = error.retry_after if isinstance(error, Busy) else None
        roles = [slice_.meter.last_role]
        if roles == ["surrogate"]:  # It also answers for every role whose model is local.
            roles += [role for role, model in slice_.job.config.roles.items() if model.is_local]
        is_known = hint is not None or slice_.kind.has_proven_models
        if not (is_known or self._storage.spending.has_used(slice_.job.id, roles)):
            patience = min(patience, FIRST_CONTACT_SECONDS)
        waited = work.seconds_at_fault(lease.unit)
        if waited >= patience:
            work.stop_job(lease, "failed", str(error))
        else:
            logger.warning("Waiting: %s", error)
            backoff = min(max(settings.retry_seconds, waited / 4), 15)
            asked_for = min(hint or 0, patience)
            work.postpone(lease, max(backoff, asked_for), str(error))
