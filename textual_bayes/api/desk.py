"""Requests that wait on models get threads of their own, where they cannot hold up other routes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from textual_bayes.api.backend import Backend
from textual_bayes.api.parameters import CurrentBackend, CurrentPayer
from textual_bayes.logs import add_to_log_context
from textual_bayes.runtime.claims import FactChecker
from textual_bayes.runtime.prediction import Predictor
from textual_bayes.schemas.claims import ClaimsRequest
from textual_bayes.schemas.predictions import Asking
from textual_bayes.storage.records import Payer

T = TypeVar("T")

REQUESTS_AT_ONCE = 100


@dataclass(frozen=True)
class Desk:
    backend: Backend
    payer: Payer | None
    limiter: CapacityLimiter

    async def predict(self, asking: Asking, work: Callable[[Predictor], T]) -> T:
        settings = self.backend.settings
        keep_days = settings.prediction_days if settings.store_predictions else None
        predictor = Predictor(asking, self.backend.storage, self.backend.models, self.payer, keep_days)
        result = await self.run(lambda: work(predictor))
        add_to_log_context(job_id=predictor.job.id)
        return result

    async def check_claims(self, request: ClaimsRequest, work: Callable[[FactChecker], T]) -> T:
        checker = FactChecker(request, self.backend.storage, self.backend.models, self.payer)
        result = await self.run(lambda: work(checker))
        add_to_log_context(job_id=checker.job.id)
        return result

    async def run(self, work: Callable[[], T]) -> T:
        return await to_thread.run_sync(work, limiter=self.limiter)


async def _desk(backend: CurrentBackend, payer: CurrentPayer, request: Request) -> Desk:
    state = request.app.state
    state.limiter = getattr(state, "limiter", None) or CapacityLimiter(REQUESTS_AT_ONCE)
    return Desk(backend, payer, state.limiter)


CurrentDesk = Annotated[Desk, Depends(_desk)]
