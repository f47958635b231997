"""What this process has done: for Prometheus, and as tallies that go to the database for the dashboard.

`api/metrics.py` has the metrics of the whole service.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

from prometheus_client import Counter, Histogram

from textual_bayes.errors import ModelError

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

REQUESTS = Histogram(
    "textual_bayes_request_seconds", "HTTP requests served", ["method", "route", "status"], buckets=_SECONDS
)
MODEL_CALLS = Histogram(
    "textual_bayes_model_call_seconds",
    "Attempts at calling a model server",
    ["server", "outcome"],
    buckets=_SECONDS,
)
PREDICTIONS = Counter("textual_bayes_predictions", "Predictions made", ["outcome"])


class Verdict(Protocol):
    abstain: bool


V = TypeVar("V", bound=Verdict)


class Event(NamedTuple):
    kind: Literal["call", "prediction"]
    subject: str
    """A model server, or a job's id."""
    outcome: str


@dataclass(frozen=True)
class Tally:
    number: int = 0
    seconds: float = 0.0
    slowest: float = 0.0
    detail: str | None = None
    """The latest error."""

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(
            self.number + later.number,
            self.seconds + later.seconds,
            max(self.slowest, later.slowest),
            later.detail or self.detail,
        )


_tallies: dict[Event, Tally] = {}
_tallying = threading.Lock()


@contextmanager
def taking_tallies() -> Iterator[dict[Event, Tally]]:
    """Those since they were last taken. They are put back if the block fails."""
    with _tallying:
        taken = _tallies.copy()
        _tallies.clear()
    try:
        yield taken
    except Exception:
        with _tallying:
            _tallies.update({event: tally + _tallies.get(event, Tally()) for event, tally in taken.items()})
        raise


def count_prediction(job_id: str, predict: Callable[[], V]) -> V:
    start, outcome = time.monotonic(), "failed"
    try:
        result = predict()
        outcome = "abstained" if result.abstain else "answered"
        return result
    finally:
        PREDICTIONS.labels(outcome).inc()
        _tally(Event("prediction", job_id, outcome), time.monotonic() - start)


@contextmanager
def timing_call(server: str) -> Iterator[None]:
    start = time.monotonic()
    try:
        yield
    except ModelError as error:
        _count_call(server, start, str(error))
        raise
    _count_call(server, start)


def _count_call(server: str, start: float, error: str | None = None) -> None:
    seconds, outcome = time.monotonic() - start, "ok" if error is None else "error"
    MODEL_CALLS.labels(server, outcome).observe(seconds)
    _tally(Event("call", server, outcome), seconds, error)


def _tally(event: Event, seconds: float, detail: str | None = None) -> None:
    with _tallying:
        _tallies[event] = _tallies.get(event, Tally()) + Tally(1, seconds, seconds, detail)
