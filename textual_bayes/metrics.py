"""This process's Prometheus metrics. `api/metrics.py` has those of the whole service."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def timing_call(server: str) -> Iterator[None]:
    start = time.monotonic()
    try:
        yield
    except ModelError:
        MODEL_CALLS.labels(server, "error").observe(time.monotonic() - start)
        raise
    MODEL_CALLS.labels(server, "ok").observe(time.monotonic() - start)
