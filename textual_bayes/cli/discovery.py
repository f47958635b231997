"""How `serve` tells other commands on this machine where it is."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

RECORD = "server.json"


@contextmanager
def announcing(home: Path, url: str, instance: str) -> Iterator[None]:
    path, record = home / RECORD, json.dumps({"url": url, "instance": instance})
    with suppress(OSError):  # A server on a read-only disk is still reachable with --url.
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.write_text(record)
    try:
        yield
    finally:
        with suppress(OSError):
            if path.read_text() == record:
                path.unlink()


def find_server(home: Path) -> str | None:
    """A killed server leaves its record behind, and another program may have taken its port."""
    with suppress(OSError, ValueError, LookupError, TypeError, httpx.HTTPError):
        record = json.loads((home / RECORD).read_text())
        health = httpx.get(f"{record['url']}/healthz", timeout=5, trust_env=False).json()
        if health["instance"] == record["instance"]:
            return str(record["url"])
    return None
