"""Who may call, and how often. Both are settled before the body is read."""

import hmac
import math
import time
from collections.abc import Collection, Mapping

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from textual_bayes.errors import RateLimited, Unauthorized
from textual_bayes.logs import add_to_log_context
from textual_bayes.settings import NamedKey
from textual_bayes.web.problems import problem

PROBES = ("/healthz", "/readyz")


class Access:
    """Bearer keys on everything but the probes. It leaves the key's name in `request.state.caller`."""

    def __init__(
        self,
        app: ASGIApp,
        keys: Mapping[str, NamedKey],
        predict_paths: Collection[str] = (),
        requests_per_minute: int | None = None,
    ) -> None:
        self._app = app
        self._keys = keys
        self._predict_paths = predict_paths
        self._rate = requests_per_minute
        self._full_at: dict[str | None, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" and scope["path"] not in PROBES else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        caller = self._name_of(key)
        if caller is None and self._keys:
            detail = "the key is wrong" if key else "send a key, as 'Authorization: Bearer KEY'"
            return problem(401, detail, Unauthorized, {"WWW-Authenticate": "Bearer"})
        scope.setdefault("state", {})["caller"] = caller
        if caller is not None:
            add_to_log_context(caller=caller)
            if self._keys[caller].predict_only and scope["path"] not in self._predict_paths:
                return problem(403, "this key can only ask for answers", Unauthorized)
        if wait := self._take_turn(caller):
            detail = f"more than the limit of {self._rate:,} requests a minute"
            return problem(429, detail, RateLimited, {"Retry-After": str(math.ceil(wait))})
        return None

    def _name_of(self, key: str) -> str | None:
        for name, known in self._keys.items():
            if hmac.compare_digest(key.encode(), known.key.get_secret_value().encode()):
                return name
        return None

    def _take_turn(self, caller: str | None) -> float:
        """The seconds to wait, or 0 for a request that may go. A minute's requests may come at once."""
        if self._rate is None:
            return 0
        now = time.monotonic()
        owed = max(self._full_at.get(caller, now) - now, 0) + 60 / self._rate
        if owed > 60:
            return owed - 60
        self._full_at[caller] = now + owed
        return 0
