"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from textual_bayes.models import Models
from textual_bayes.settings import Settings
from textual_bayes.storage import Storage
from textual_bayes.workers.broker import Broker


@dataclass(frozen=True)
class Backend:
    settings: Settings
    storage: Storage
    models: Models
    broker: Broker


async def _current(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


CurrentBackend = Annotated[Backend, Depends(_current)]
