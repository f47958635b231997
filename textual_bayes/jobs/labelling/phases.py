"""The `label` phase, in which a slice keeps many of its unit's rows in flight and stores them in batches."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from textual_bayes.common.concurrency import on_calling_thread
from textual_bayes.common.text import storable
from textual_bayes.errors import (
    BudgetExhausted,
    InvalidInput,
    ModelError,
    ModelUnavailable,
    TextualBayesError,
)
from textual_bayes.jobs.labelling.blame import HARMLESS, Failure, is_bare_rejection, probe
from textual_bayes.jobs.runs import RunKind, Slice
from textual_bayes.models.faults import Busy, blames_input
from textual_bayes.models.metering import Meter
from textual_bayes.models.registry import JOB_CALLS
from textual_bayes.schemas.config import LOCAL
from textual_bayes.schemas.labellings import RowLabel
from textual_bayes.serving.connections import Models
from textual_bayes.serving.predictor import Predictor
from textual_bayes.serving.service import stored_ensemble
from textual_bayes.storage import Storage
from textual_bayes.storage.labellings import LABEL, InputRow, count_unit
from textual_bayes.storage.leases import LeaseLost
from textual_bayes.storage.records import JobVersion, Unit

T = TypeVar("T")

SEED = 0
"""Every row is asked with this seed, so a row that is asked again gets the same draws."""
READ_ROWS = 100
SAVE_ROWS, SAVE_SECONDS = 16, 2.0
"""A slice stores its labels once it has so many, or after so long. A worker that dies loses no more."""
TICK_SECONDS = 0.25
GRACE_SECONDS = 5.0
"""How long the rows in flight may go on once their run has been stopped. Their calls are paid for already."""
SPARE_LANES = 1.25
"""There are more rows in flight than calls allowed, since a row makes no call while it is being decided."""
LOCAL_LANES = {"embedded": 4, "server": 32}
"""Live predictions queue with these rows for the same model, so they are few."""
MOST_FAILURES = 8
MOST_STRIKES = 3
"""A row that fails this often, while its model answers other rows, gets an error."""


class Bulk:
    """This is what a worker's labellings share: their predictors, and lanes that bound the rows in flight."""

    def __init__(self, storage: Storage, models: Models) -> None:
        self._models = models
        self._lanes: dict[tuple[str, ...], asyncio.Semaphore] = {}
        self._turns: WeakValueDictionary[Unit, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self.ensemble = lru_cache(16)(partial(stored_ensemble, storage, models, urgent=False))

    def lanes(self, providers: tuple[str, ...]) -> asyncio.Semaphore:
        """Returns the lanes of the rows that need these providers. One slice can fill them, or many can."""
        return self._lanes.setdefault(providers, asyncio.Semaphore(min(map(self._lane_count, providers))))

    def turn(self, unit: Unit) -> threading.Lock:
        """Returns the lock that holds a unit's slice back until an earlier one has stored its rows.

        A run that is resumed frees its units at once, while their old slices still have rows in hand.
        """
        with self._lock:
            return self._turns.setdefault(unit, threading.Lock())

    def wait_for_slices(self, run_id: str) -> None:
        """Gives the run's slices in this worker some time to store their rows."""
        with self._lock:
            turns = [turn for unit, turn in self._turns.items() if unit.job_id == run_id]
        deadline = time.monotonic() + GRACE_SECONDS
        for turn in turns:
            if turn.acquire(timeout=max(0, deadline - time.monotonic())):
                turn.release()

    def _lane_count(self, name: str) -> int:
        if name == LOCAL:
            return LOCAL_LANES["server" if self._models.has_surrogate_server else "embedded"]
        return round(SPARE_LANES * (self._models.registry.providers[name].concurrency or JOB_CALLS))


@dataclass
class Labeller:
    """A labeller works through one slice. It runs on the event loop, and queries on the slice's thread."""

    slice_: Slice
    predictor: Predictor
    lanes: asyncio.Semaphore

    def __post_init__(self) -> None:
        lease = self.slice_.lease
        self.rows = range(lease.unit.part + 1, lease.unit.part + lease.size + 1)
        self._store = self.slice_.storage.labellings
        self._labels: list[RowLabel] = []
        self._strikes: list[int] = []
        self._warnings: list[str] = []
        self._used: list[Meter] = []
        self._failures: list[Failure] = []
        self._answered_since: dict[str, float] = {}
        """When the latest row that each role's model has answered was started."""
        self._stop: Exception | None = None
        """The error that ends the slice, once its rows in flight have ended."""
        self._started, self._in_flight, self._idle = 0, 0, asyncio.Event()
        self._saved_at = time.monotonic()

    async def run(self) -> bool:
        """Labels rows until the slice is over, and says whether the unit is finished."""
        async with anyio.create_task_group() as tasks:
            is_all_started = await self._feed(tasks)
            await self._drain(tasks.cancel_scope)
        if self._failures:  # Another unit may have found that the provider is at fault, and stopped the run.
            await self._check_lease()
        if self._failures and not self._stop:
            await self._blame()
        if error := self._stop or next((each.error for each in self._failures), None):
            raise error
        return is_all_started

    def save(self) -> None:
        """Stores the rows that have ended, and what they used. It blocks."""
        for meter in _taken(self._used):
            _absorb(self.slice_.meter, meter)
        self._save_labels()
        self.slice_.record_usage()

    def _save_labels(self) -> None:
        labels, strikes = _taken(self._labels), _taken(self._strikes)
        if labels or strikes:
            self._store.save(self.slice_.lease.unit, labels, strikes, _taken(self._warnings))

    async def _feed(self, tasks: TaskGroup) -> bool:
        """Starts each pending row as a lane comes free, and says whether it got through all of them."""
        async with aclosing(self._pending()) as rows:
            async for row in rows:
                if row.fault:
                    self._labels.append(RowLabel(row=row.row, error=row.fault))
                elif await self._take_lane():
                    self._started += 1
                    self._in_flight += 1
                    self._idle.clear()
                    tasks.start_soon(self._label, row)
                else:
                    return False
                await self._tend()
        return True

    async def _pending(self) -> AsyncGenerator[InputRow]:
        rest = self.rows
        while not self._stop:
            read = partial(self._store.inputs, self.slice_.job.id, rest, READ_ROWS, only_pending=True)
            page = await self._query(read) or []
            for row in page:
                yield row
            if len(page) < READ_ROWS:
                return
            rest = range(page[-1].row + 1, rest.stop)

    async def _take_lane(self) -> bool:
        """Waits for a lane, unless the slice should start no more rows."""
        while not (self._stop or len(self._failures) >= MOST_FAILURES or self._is_over()):
            with anyio.move_on_after(TICK_SECONDS):
                await self.lanes.acquire()
                if not self._stop:
                    return True
                self.lanes.release()
            await self._tend()
        return False

    def _is_over(self) -> bool:
        """Says whether the time is up. On a busy machine, that can be so before any row has been started."""
        return self.slice_.is_over() and (self._started >= SAVE_ROWS or self.lanes.locked())

    async def _drain(self, scope: anyio.CancelScope) -> None:
        while self._in_flight:
            with anyio.move_on_after(TICK_SECONDS):
                await self._idle.wait()
            await self._tend()
            if isinstance(self._stop, LeaseLost):
                scope.deadline = min(scope.deadline, anyio.current_time() + GRACE_SECONDS)

    async def _tend(self) -> None:
        """Stores the labels if that is due, and finds out whether the run is still wanted."""
        if time.monotonic() > self._saved_at + SAVE_SECONDS:
            self._saved_at = time.monotonic()
            await self._query(self.save)
            await self._check_lease()
        elif len(self._labels) >= SAVE_ROWS:
            await self._query(self._save_labels)

    async def _check_lease(self) -> None:
        await self._query(partial(self.slice_.storage.work.check, self.slice_.lease))

    async def _query(self, query: Callable[[], T]) -> T | None:
        """Runs a query. Its failure ends the slice, but only after the calls in flight have come back."""

        def run() -> T | None:
            try:
                return query()
            except TextualBayesError as error:
                self._stop = error
                return None

        return await on_calling_thread(run)

    async def _label(self, row: InputRow) -> None:
        meter = self._meter()
        try:
            await self._predict(row, meter)
        except Exception as error:
            self._note(row, error, meter)
        finally:
            self._used.append(meter)
            self.lanes.release()
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    def _meter(self) -> Meter:
        """Returns one row's meter. It recalls the replies that the unit's failed rows have paid for."""
        own = self.slice_.meter
        return replace(own, before_wave=None, replies=dict(own.replies or {}))

    @contextmanager
    def _calling(self, meter: Meter) -> Iterator[None]:
        """Counts the block's calls. It heeds the circuit breakers, but takes no caller's place."""
        with ExitStack() as stack:
            for name in self.predictor.providers:
                stack.enter_context(self.slice_.assembly.models.gates[name].admitting(0))
            with meter.counting():
                yield

    async def _predict(self, row: InputRow, meter: Meter) -> None:
        start = time.monotonic()
        with self._calling(meter):
            prediction, poll = await self.predictor.predict(row.question, SEED)
        for role, used in prediction.usage.items():
            meter.add(role, used)
        # No caller is waiting, so a failed call is worth another try, and not an abstention.
        if faults := [each for each in poll.faults if not blames_input(each)]:
            raise faults[0]
        kept: dict[str, Any] = {name: getattr(prediction, name, None) for name in RowLabel.model_fields}
        kept["row"] = row.row
        label = _failed(row, poll.refusal) if poll.refusal else RowLabel.model_construct(**kept)
        if rejection := next(filter(is_bare_rejection, poll.faults), None):
            self._suspend(row, rejection, meter, label)
            return
        self._labels.append(label)
        for role in prediction.usage:
            self._note_answer(role, start)
        calibration = self.predictor.calibration
        if calibration and calibration.calibrated and not (prediction.calibrated or label.error):
            self._warnings += (f"some rows are not calibrated: {each}" for each in prediction.warnings[:1])

    def _note(self, row: InputRow, error: Exception, meter: Meter) -> None:
        """Decides what a row's exception means: an error in its place, another try, or the slice's end."""
        cause = error.__cause__ if isinstance(error, InvalidInput) else error
        is_asked_to_wait = isinstance(error, Busy) and (error.status == 429 or error.retry_after is not None)
        if isinstance(cause, ModelError) and is_bare_rejection(cause):
            self._suspend(row, cause, meter, _failed(row, cause))
        elif isinstance(error, InvalidInput) or (isinstance(error, ModelError) and blames_input(error)):
            self._labels.append(_failed(row, error))
        elif isinstance(error, ModelUnavailable) and not is_asked_to_wait:
            self._suspend(row, error, meter)
        else:
            self._keep_replies(meter)
            self.slice_.meter.last_role = meter.last_role
            self._stop = self._stop or error

    def _suspend(self, row: InputRow, error: ModelError, meter: Meter, label: RowLabel | None = None) -> None:
        """Holds a row back until it is known whether its model answers others."""
        self._keep_replies(meter)
        self._failures.append(Failure(row, error, meter.last_role, time.monotonic(), label))

    def _keep_replies(self, meter: Meter) -> None:
        if (kept := self.slice_.meter.replies) is not None:
            kept.update(meter.replies or {})

    def _note_answer(self, role: str, start: float) -> None:
        """Notes that a model has answered, so the rows that it rejected before `start` were at fault."""
        self._answered_since[role] = max(start, self._answered_since.get(role, 0))
        for failure in list(self._failures):
            if failure.label and self._is_to_blame(failure):
                self._labels.append(failure.label)
                self._failures.remove(failure)

    def _is_to_blame(self, failure: Failure) -> bool:
        return self._answered_since.get(failure.role, 0) >= failure.at

    async def _blame(self) -> None:
        """Gives a strike to each failed row whose model has answered since, and so was not simply down."""
        for role in {each.role for each in self._failures if not self._is_to_blame(each)}:
            await self._probe(role)
        for failure in list(filter(self._is_to_blame, self._failures)):
            if failure.row.strikes + 1 < MOST_STRIKES:
                self._strikes.append(failure.row.row)
            else:
                self._labels.append(_failed(failure.row, failure.error))
                self._failures.remove(failure)

    async def _probe(self, role: str) -> None:
        """Asks a model about a row that it has answered, or a harmless one. A failure ends the slice."""
        await self._query(self.save)
        outcomes = ("fallback",) if role == "fallback" else ("answer", "abstain")
        row = await self._query(partial(self._store.first_with, self.slice_.job.id, outcomes))
        meter, start = replace(self._meter(), replies=None), time.monotonic()
        try:
            with self._calling(meter):
                await probe(self.predictor, role, row.question if row else HARMLESS)
        except TextualBayesError as error:
            self._stop = self._stop or error
        else:
            self._note_answer(role, start)
        self._used.append(meter)


def label(slice_: Slice) -> bool:
    job = slice_.job
    assert job.owner is not None, "a labelling belongs to a job"
    bulk = slice_.shared.setdefault(LABEL, Bulk(slice_.storage, slice_.assembly.models))
    predictor = bulk.ensemble(JobVersion(job.owner, job.calibration_id))
    assert isinstance(predictor, Predictor), "long answers are refused at the start"
    fallback = job.config.models.fallback
    local = (LOCAL,) if fallback and fallback.is_local else ()  # A hosted one has its own queue of calls.
    labeller = Labeller(slice_, predictor, bulk.lanes((*predictor.providers, *local)))
    try:
        with bulk.turn(slice_.lease.unit):
            try:
                is_finished = slice_.run(labeller.run())
            finally:
                labeller.save()
    except BudgetExhausted:
        bulk.wait_for_slices(job.id)  # A command writes its partial file as soon as the run has stopped.
        raise
    return is_finished and slice_.finish(partial(count_unit, id=job.id, rows=labeller.rows))


def _failed(row: InputRow, error: Exception | str) -> RowLabel:
    return RowLabel(row=row.row, error=storable(str(error).removeprefix("input: ")))


def _absorb(total: Meter, part: Meter) -> None:
    for role, used in part.take().items():
        total.add(role, used)
    total.parameters |= part.parameters


def _taken(items: list[T]) -> list[T]:
    """Removes and returns a list's items. Another thread may be adding to it."""
    taken = items[:]
    del items[: len(taken)]
    return taken


LABELLING = RunKind("labelling", {LABEL: label}, answers_only=True, has_proven_models=True)
