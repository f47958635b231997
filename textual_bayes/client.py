"""A client for the REST API."""

import ipaddress
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from textual_bayes import errors
from textual_bayes.schemas.replies import Estimate, Job, Page, Prediction, Sample, Step

M = TypeVar("M", bound=BaseModel)

_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 60
_TIMEOUT = httpx.Timeout(900, connect=5)


class Client:
    """Talks to a running server. Failures raise the exceptions of `textual_bayes.errors`."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise errors.InvalidInput("the server's URL must look like http://HOST:PORT")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise errors.InvalidInput("the API key must be printable ASCII")
        headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        # A proxy from the environment cannot reach this machine's loopback.
        self._http = httpx.Client(
            base_url=base, headers=headers, timeout=_TIMEOUT, trust_env=not _is_loopback(base)
        )

    def fit(
        self,
        constraints: str,
        examples: Sequence[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Start a job, without waiting for it. `fields` are the other fields of `POST /jobs`."""
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._ask(Job, "POST", "/jobs", _job_body(constraints, examples, fields), headers=headers)

    def estimate(self, constraints: str, examples: Sequence[Mapping[str, Any]], **fields: Any) -> Estimate:
        """What `fit` with these arguments would ask of hosted models. Nothing is spent."""
        return self._ask(Estimate, "POST", "/jobs/estimate", _job_body(constraints, examples, fields))

    def extend(self, job_id: str, steps: int, **fields: Any) -> Job:
        """Start a new job that takes a succeeded job's chains `steps` further."""
        return self._ask(Job, "POST", f"{_path(job_id)}/extend", {"steps": steps, **fields})

    def wait(self, job: str, *, on_progress: Callable[[Job], None] | None = None) -> Job:
        """Block until the job has ended in any way: check its `status`. It outlasts a server's restart."""
        heard_at: float | None = None
        while True:
            try:
                current = self.job(job)
            except (errors.ServerError, errors.RateLimited):
                if heard_at is None or time.monotonic() - heard_at > _SILENCE_SECONDS:
                    raise
            else:
                heard_at = time.monotonic()
                if on_progress:
                    on_progress(current)
                if not current.is_active:
                    return current
            time.sleep(_POLL_SECONDS)

    def predict(
        self,
        job: str,
        input: str,
        *,
        context: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
    ) -> Prediction:
        body = {"job": job, "input": input, "context": context, "samples": samples, "seed": seed}
        return self._ask(Prediction, "POST", "/predict", body)

    def job(self, job: str) -> Job:
        return self._ask(Job, "GET", _path(job))

    def jobs(self) -> Iterator[Job]:
        """Newest first."""
        return self._pages(Page[Job], "/jobs")

    def samples(self, job: str) -> Iterator[Sample]:
        return self._pages(Page[Sample], f"{_path(job)}/samples")

    def steps(self, job: str) -> Iterator[Step]:
        return self._pages(Page[Step], f"{_path(job)}/steps")

    def cancel(self, job_id: str) -> Job:
        return self._ask(Job, "POST", f"{_path(job_id)}/cancel")

    def resume(self, job_id: str, *, budget: Mapping[str, float] | None = None) -> Job:
        return self._ask(Job, "POST", f"{_path(job_id)}/resume", {"budget": budget})

    def promote(self, job_id: str) -> Job:
        return self._ask(Job, "POST", f"{_path(job_id)}/promote")

    def delete(self, job_id: str) -> None:
        self._send("DELETE", _path(job_id))

    def export_posterior(self, job: str) -> dict[str, Any]:
        """A JSON document that `import_posterior` takes, on any server."""
        document: dict[str, Any] = self._send("GET", f"{_path(job)}/export").json()
        return document

    def import_posterior(self, document: Mapping[str, Any]) -> Job:
        return self._ask(Job, "POST", "/jobs/import", document)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _pages(self, page_type: type[Page[M]], path: str) -> Iterator[M]:
        params: dict[str, str | int] = {"limit": 1000}
        while True:
            page = self._ask(page_type, "GET", path, params=params)
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def _ask(self, reply_type: type[M], method: str, path: str, body: object = None, **options: Any) -> M:
        try:
            return reply_type.model_validate_json(self._send(method, path, body, **options).content)
        except ValidationError as error:
            raise errors.ServerError(f"the reply from {self._address} is not one of Textual Bayes") from error

    def _send(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> httpx.Response:
        # Escaped to ASCII, any string gets as far as the server's own checks, which name the field.
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json", **(headers or {})}
        try:
            response = self._http.request(method, path, content=content, headers=headers, **options)
        except httpx.HTTPError as error:
            raise errors.ServerError(f"cannot reach the server at {self._address}: {error}") from error
        if not response.is_success:
            raise _error_from(response)
        return response

    @property
    def _address(self) -> str:
        return self._http.base_url.netloc.decode()


def _job_body(
    constraints: str, examples: Sequence[Mapping[str, Any]], fields: Mapping[str, Any]
) -> dict[str, Any]:
    return {"constraints": constraints, "examples": [dict(example) for example in examples], **fields}


def _path(job: str) -> str:
    if not job.strip(".") or "/" in job:  # It would address another route.
        raise errors.NotFound(f"no job has the id or name {job!r}")
    return f"/jobs/{quote(job, safe='', errors='replace')}"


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
        return kind(detail)
    return errors.ServerError(f"the server answered {response.status_code}: {detail}")
