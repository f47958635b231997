"""Reading a model server's failures: what went wrong, and whether trying again can help."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from textual_bayes.errors import ModelError, ModelRefused, ModelUnavailable

_TRANSIENT_STATUSES = {408, 409, 429}

# These arrive as 429s, but waiting does not cure them.
_OUT_OF_MONEY = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
}

_ABOUT_ACCOUNT = re.compile(r"credit|quota|billing|usage limit|spend limit|api key", re.IGNORECASE)


class Busy(ModelUnavailable):
    """A passing failure, with the server's word on how long to wait."""

    def __init__(self, message: str, status: int, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Lost(ModelUnavailable):
    """The request was sent, but no usable reply came. The server may have done the work."""


class Rejected(ModelRefused):
    """A lasting failure, with the parameter that the server blames, if any."""

    def __init__(self, message: str, status: int, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.parameter = parameter


def blames_input(error: ModelError) -> bool:
    """Whether the model turned down this text, as too long or by a filter, and may well take the next."""
    if isinstance(error, Rejected):
        return error.status in (400, 413, 422) and not _ABOUT_ACCOUNT.search(str(error))
    return isinstance(error, ModelRefused)


def find_error(body: Any) -> Mapping[str, Any] | None:
    """The error object in a body, in any of the places where servers put one, even under a 200."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    if not isinstance(body, dict):
        return None
    if error := body.get("error"):
        return error if isinstance(error, dict) else {"message": error}
    if "detail" in body:  # A problem document
        return {"message": body["detail"]}
    if body.get("object") == "error":  # Older vLLM
        return body
    return find_error(body.get("choices"))  # OpenRouter


def classify(message: str, status: int, headers: Mapping[str, str], error: Mapping[str, Any]) -> ModelError:
    if status < 300:
        # An error inside a 200 carries its own status, or else is a failure in mid-generation.
        code = error.get("code")
        refused = error.get("type") == "invalid_request_error"
        status = code if isinstance(code, int) and code >= 400 else 400 if refused else 502
    details = error.get("details")
    codes = [
        error.get("type"),
        error.get("code"),
        details.get("error_code") if isinstance(details, dict) else None,
    ]
    wait = _retry_after(headers, details)

    transient = status in _TRANSIENT_STATUSES or status >= 500 or (status == 402 and wait is not None)
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    if transient and _OUT_OF_MONEY.isdisjoint(map(str, codes)):
        return Busy(message, status, wait)
    return Rejected(message, status, str(error["param"]) if error.get("param") else None)


def _retry_after(headers: Mapping[str, str], details: Any) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / scale):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    for detail in details if isinstance(details, list) else ():  # Gemini says it in the body.
        if delay := re.fullmatch(
            r"(\d+(?:\.\d+)?)s", str(isinstance(detail, dict) and detail.get("retryDelay"))
        ):
            return float(delay[1])
    return None
