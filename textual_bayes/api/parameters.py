"""What routes take from a request, besides its body."""

from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request
from pydantic import AfterValidator

from textual_bayes.api.backend import Backend
from textual_bayes.logs import add_to_log_context
from textual_bayes.schemas.requests import ID
from textual_bayes.settings import KEYLESS
from textual_bayes.storage.records import Payer
from textual_bayes.validation import Text


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


CurrentBackend = Annotated[Backend, Depends(_backend)]


async def _payer(request: Request, backend: CurrentBackend) -> Payer:
    name = request.state.caller or KEYLESS
    return Payer(name, backend.settings.daily_cap(name))


def _logged(reference: str) -> str:
    if ID.fullmatch(reference):
        add_to_log_context(job_id=reference)
    return reference


CurrentPayer = Annotated[Payer, Depends(_payer)]
Reference = Annotated[Text, AfterValidator(_logged), Path(description="A job's id or name")]
JobId = Annotated[Text, AfterValidator(_logged), Path(description="A job's id")]
Limit = Annotated[int, Query(ge=1, le=1000)]
IdCursor = Annotated[str | None, Query(pattern=f"^{ID.pattern}$")]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")]
StudyId = Annotated[Text, Path()]
