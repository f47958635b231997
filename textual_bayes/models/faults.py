"""What a model server's failures mean: whether to retry, and whether the input or a parameter is to blame."""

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
_ABOUT_INPUT = {
    "content_filter",
    "content_policy_violation",
    "context_length_exceeded",
    "invalid_prompt",
    "refusal",
    "request_too_large",
    "string_too_long",
}
_NO_SUCH_MODEL = {"model_not_found", "model_decommissioned", "DeploymentNotFound"}
# A request that is larger than a whole minute's allowance has the same code as one that must only wait.
_NEVER_FITS = re.compile(r"request too large", re.IGNORECASE)
# OpenAI sends a plain 400 when a model's thinking uses up the whole output limit.
_LIMIT_REACHED = re.compile(r"output limit was reached", re.IGNORECASE)
_ABOUT_ACCOUNT = re.compile(r"credit|quota|billing|usage limit|spend limit|api key", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"support|unknown|unrecogni[sz]ed|not (?:permitted|allowed)|deprecated")
_TOO_LARGE = re.compile("too large|at most|exceed")


class Busy(ModelUnavailable):
    """A passing failure, with the server's word on how long to wait."""

    def __init__(self, message: str, status: int, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Overloaded(Busy):
    """We turned a request away before any call, as its provider is full or is not answering."""

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message, 503, retry_after)


class DeadlineExceeded(ModelUnavailable):
    """A request's time ran out before its models had answered."""

    served_as = 504


class ParameterDropped(Busy):
    """The server refused an optional parameter, so the call can be sent again at once without it."""


class Lost(ModelUnavailable):
    """The request was sent, but no usable reply came. The server may have done the work."""


class Rejected(ModelRefused):
    """A lasting failure, with the parameter that the server blames, if any."""

    def __init__(self, message: str, status: int, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.parameter = parameter


class InputRefused(Rejected):
    """The server says that this text is at fault, whatever its status would otherwise mean."""


class LimitReached(InputRefused):
    """The model used up its output limit and gave no reply. The server has done the work."""


class ModelGone(Rejected):
    """The server does not have the model, which has been retired or is misnamed, or lacks the route."""


def blames_input(error: ModelError) -> bool:
    """Whether the model turned down this text, as too long or by a filter, and may well take the next."""
    if isinstance(error, InputRefused | ModelGone):
        return isinstance(error, InputRefused)
    if isinstance(error, Rejected):
        return error.status in (400, 413, 422) and not _ABOUT_ACCOUNT.search(str(error))
    return isinstance(error, ModelRefused)


def _part(error: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    part = error.get(name)
    return part if isinstance(part, dict) else {}


def classify(message: str, status: int, headers: Mapping[str, str], error: Mapping[str, Any]) -> ModelError:
    if status < 300:
        # An error inside a 200 carries its own status, or else is a failure in mid-generation.
        code = error.get("code")
        refused = error.get("type") == "invalid_request_error"
        status = code if isinstance(code, int) and code >= 400 else 400 if refused else 502
    details, metadata = _part(error, "details"), _part(error, "metadata")
    places = (error.get("type"), error.get("code"), details.get("error_code"), metadata.get("error_type"))
    codes = set(map(str, places))
    if status < 500 and _LIMIT_REACHED.search(message):
        return LimitReached(message, status)
    if codes & _ABOUT_INPUT or "flagged_input" in metadata or (status < 500 and _NEVER_FITS.search(message)):
        return InputRefused(message, status)

    wait = _retry_after(headers, error.get("details"))
    transient = status in _TRANSIENT_STATUSES or status >= 500 or (status == 402 and wait is not None)
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    if transient and not codes & _OUT_OF_MONEY:
        return Busy(message, status, wait)
    if codes & _NO_SUCH_MODEL or status in (404, 410):
        return ModelGone(message, status)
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


def blamed_parameter(error: Rejected, sent: list[str]) -> str | None:
    """Returns the parameter that a server does not support. A value that is too large is left to the user."""
    message = str(error).lower()
    # No user asks for these, so any complaint about them is a reason to do without. OpenAI's can be a 403.
    if "logprobs" in sent and error.status in (400, 403, 422) and "logprob" in f"{error.parameter} {message}":
        return error.parameter if error.parameter in sent else "logprobs"
    if error.status not in (400, 422) or _TOO_LARGE.search(message):
        return None
    if error.parameter in sent:
        return error.parameter
    named = [(found.start(), name) for name in sent if (found := re.search(rf"\b{name}\b", message))]
    return min(named)[1] if named and _UNSUPPORTED.search(message) else None


def with_remedy(cause: str, model: str) -> str:
    """Returns the message for a model that a provider does not have."""
    return (
        f"{cause.rstrip('.')}. If {model!r} has been retired, fit the job again with another model: "
        "`textual-bayes refit ID --answer-model MODEL` keeps its rows and prompts. "
        "Otherwise check its name and the provider's address"
    )
