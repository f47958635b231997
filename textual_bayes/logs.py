"""Structured logs: each line says which request, job and chain it is about."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from textual_bayes.text import printable

_fields: ContextVar[dict[str, object] | None] = ContextVar("log_fields", default=None)


@contextmanager
def log_context(**fields: object) -> Iterator[None]:
    token = _fields.set((_fields.get() or {}) | fields)
    try:
        yield
    finally:
        _fields.reset(token)


def add_to_log_context(**fields: object) -> None:
    """For what is learnt midway. It also reaches the lines that the enclosing request or task logs later."""
    if (current := _fields.get()) is not None:
        current.update(fields)


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = (_fields.get() or {}) | getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            line = {
                "time": time,
                "level": record.levelname,
                "logger": record.name,
                "message": record.getMessage(),
            }
            return json.dumps(line | fields | ({"exception": trace} if trace else {}), default=str)
        words = [
            time,
            record.levelname,
            record.getMessage(),
            *(f"{name}={value}" for name, value in fields.items()),
        ]
        # A line break in a message must not be able to forge another entry.
        return printable(" ".join(words).replace("\n", "\\n") + (f"\n{trace}" if trace else ""))


def configure_logging(log_format: str) -> None:
    """`auto` gives text on a terminal, and JSON anywhere else."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        LineFormatter(log_format == "json" or (log_format == "auto" and not sys.stderr.isatty()))
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("textual_bayes", "textual_bayes.workers"):
        logging.getLogger(name).setLevel(logging.INFO)
