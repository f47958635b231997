"""The client's HTTP layer, which sends requests and turns failures into exceptions."""

import ipaddress
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from time import monotonic, sleep
from typing import Any, Generic, TypeVar
from urllib.parse import quote
from uuid import UUID

import httpx
from pydantic import BaseModel, ValidationError

from textual_bayes import errors
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.evaluations import Evaluation
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.labellings import Labelling
from textual_bayes.schemas.runs import Page, Run
from textual_bayes.task.answers.json_text import jsonable

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_TIMEOUT = httpx.Timeout(900, connect=5)
_COLLECTIONS: dict[type[Run], str] = {
    Job: "jobs",
    Evaluation: "evaluations",
    CalibrationRun: "calibrations",
    Labelling: "labellings",
}
_OUTAGE_SECONDS = 60


@dataclass(frozen=True)
class Call(Generic[M]):
    """A call is a request that has not been sent, with the type of its reply."""

    reply_type: type[M]
    method: str
    path: str
    body: object = None


class Api:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._http = httpx.Client(**_connection(url, api_key))

    def close(self) -> None:
        self._http.close()

    def pages(
        self, page_type: type[Page[T]], path: str, filters: Mapping[str, str] = {}, *, patient: bool = False
    ) -> Iterator[T]:
        params: dict[str, str | int] = {"limit": 1000, **filters}
        while True:
            page = self.ask(page_type, "GET", path, params=params, patient=patient)
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def make(self, call: Call[M]) -> M:
        return self.ask(call.reply_type, call.method, call.path, call.body)

    def ask(self, reply_type: type[M], method: str, path: str, body: object = None, **options: Any) -> M:
        return _parsed(reply_type, self.send(method, path, body, **options))

    def send(
        self, method: str, path: str, body: object = None, patient: bool = False, **options: Any
    ) -> httpx.Response:
        """Sends a request. One that is safe to repeat can be `patient`, and outlast a server's restart."""
        deadline = monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                with _reaching(self._http.base_url):
                    return _checked(self._http.request(method, path, content=_content(body), **options))
            except (errors.ServerError, errors.RateLimited) as error:
                if not patient or monotonic() > deadline:
                    raise
                sleep(min(error.retry_after or 1, _OUTAGE_SECONDS))


class AsyncApi:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._http = httpx.AsyncClient(**_connection(url, api_key))

    async def close(self) -> None:
        await self._http.aclose()

    async def make(self, call: Call[M]) -> M:
        with _reaching(self._http.base_url):
            response = await self._http.request(call.method, call.path, content=_content(call.body))
        return _parsed(call.reply_type, _checked(response))


def path_of(run: str | Run, kind: type[Run] = Job) -> str:
    kind, id = (kind, run) if isinstance(run, str) else (type(run), run.id)
    if not id.strip(".") or "/" in id:  # Such an id would address another route.
        raise errors.NotFound(f"nothing has the id or name {id!r}")
    return f"/{_COLLECTIONS[kind]}/{quote(id, safe='', errors='replace')}"


def _connection(url: str, api_key: str | None) -> dict[str, Any]:
    """Returns the arguments that either of httpx's clients takes."""
    try:
        base = httpx.URL(url)
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise errors.InvalidInput("the server's URL must look like http://HOST:PORT")
    api_key = api_key and api_key.strip()
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise errors.InvalidInput("the API key must be printable ASCII")
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {api_key}"} if api_key else {}
    )
    # A proxy from the environment cannot reach this machine's loopback.
    return {"base_url": base, "headers": headers, "timeout": _TIMEOUT, "trust_env": not _is_loopback(base)}


def _content(body: object) -> str | None:
    # `json.dumps` escapes to ASCII, so even invalid Unicode reaches the server, which names the field.
    return None if body is None else json.dumps(body, default=_as_json)


@contextmanager
def _reaching(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise errors.ServerError(f"cannot reach the server at {url.netloc.decode()}: {error}") from error


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        raise _error_from(response)
    return response


def _parsed(reply_type: type[M], response: httpx.Response) -> M:
    try:
        return reply_type.model_validate_json(response.content)
    except ValidationError as error:
        address = response.url.netloc.decode()
        raise errors.ServerError(f"the reply from {address} is not one of Textual Bayes") from error


def _as_json(value: Any) -> Any:
    if isinstance(value, Run):
        return value.id
    if isinstance(value, BaseModel | date | time | Decimal | Enum | UUID | set | frozenset):
        return jsonable(value)
    if hasattr(value, "tolist"):  # NumPy and pandas values have this method.
        return value.tolist()
    raise errors.InvalidInput(f"a {type(value).__name__} cannot be sent: give text, numbers, lists or dicts")


def _is_loopback(url: httpx.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def _error_from(response: httpx.Response) -> errors.TextualBayesError:
    try:
        problem = response.json()
        kind, detail = getattr(errors, problem.get("code", ""), None), problem["detail"]
    except (ValueError, LookupError, AttributeError, TypeError):
        return errors.ServerError(f"the server answered {response.status_code} {response.reason_phrase}")
    if isinstance(kind, type) and issubclass(kind, errors.TextualBayesError):
        error = kind(detail)
        with suppress(KeyError, ValueError):
            error.retry_after = float(response.headers["Retry-After"])
        return error
    return errors.ServerError(f"the server answered {response.status_code}: {detail}")
