"""Middleware that turns a request away before its body is read."""

import hmac
from collections.abc import Collection, Sequence

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from textual_bayes.errors import InvalidInput, Unauthorized
from textual_bayes.web.problems import problem

PROBES = ("/healthz", "/readyz")
BODY_BYTES = 32 * 2**20


class RequireKey:
    """Bearer keys on everything but the probes. `limited_keys` open only `limited_paths`."""

    def __init__(
        self, app: ASGIApp, keys: Sequence[str], limited_keys: Sequence[str], limited_paths: Collection[str]
    ) -> None:
        self._app = app
        self._keys = keys
        self._limited_keys = limited_keys
        self._limited_paths = limited_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" and scope["path"] not in PROBES else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        if _is_among(key, self._keys):
            return None
        if not _is_among(key, self._limited_keys):
            detail = "the key is wrong" if key else "send a key, as 'Authorization: Bearer KEY'"
            return problem(401, detail, Unauthorized, {"WWW-Authenticate": "Bearer"})
        if scope["path"] not in self._limited_paths:
            return problem(403, "this key can only ask for answers", Unauthorized)
        return None


def _is_among(key: str, keys: Sequence[str]) -> bool:
    return any(hmac.compare_digest(key.encode(), known.encode()) for known in keys)


class LimitBody:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        detail = f"the body is larger than the limit of {BODY_BYTES // 2**20} MiB"
        if scope["type"] == "http" and int(Headers(scope=scope).get("content-length", 0)) > BODY_BYTES:
            await problem(413, detail, InvalidInput)(scope, receive, send)
            return
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > BODY_BYTES:  # A chunked body states no length.
                raise HTTPException(413, detail)
            return message

        await self._app(scope, counting, send)
