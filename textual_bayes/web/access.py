"""Who may call, and how often: keys, browser sessions, cross-site guards and the rate limit."""

import hmac
import ipaddress
import math
import secrets
import socket
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from itsdangerous import BadData, URLSafeTimedSerializer
from limits import RateLimitItemPerMinute
from limits.aio.storage import MemoryStorage
from limits.aio.strategies import FixedWindowRateLimiter
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from textual_bayes.common.concurrency import in_thread
from textual_bayes.common.telemetry import add_to_log_context
from textual_bayes.errors import RateLimited, ServerError, Unauthorized
from textual_bayes.settings import KEYLESS, NamedKey
from textual_bayes.web.problems import problem

PROBES = ("/healthz", "/readyz")
PAGES = "/ui"
LOGIN = f"{PAGES}/login"
STATIC = f"{PAGES}/static"
OPERATIONS = f"{PAGES}/operations"
PLAYGROUND = f"{PAGES}/playground"

SESSION_COOKIE = "textual_bayes_session"
SESSION_SECONDS = 12 * 3600

_READING = ("GET", "HEAD")


class Session(NamedTuple):
    owner: str
    """The name of the key that opened it."""
    id: str


class Access:
    """This middleware admits or refuses a request before its body is read.

    The probes and the login need no key. The name of the caller's key is left in `request.state.caller`.
    An application that has pages says, through `app.state.has_logged_out`, which sessions have been ended.
    """

    def __init__(
        self,
        app: ASGIApp,
        keys: Mapping[str, NamedKey],
        predict_paths: Collection[str] = (),
        requests_per_minute: int | None = None,
        has_pages: bool = False,
    ) -> None:
        self._app = app
        self._keys = keys
        self._predict_paths = predict_paths
        self._limit = RateLimitItemPerMinute(requests_per_minute) if requests_per_minute else None
        self._has_pages = has_pages
        # The synchronous storage starts a thread every 10 ms, which stalls the event loop.
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] not in PROBES
        refusal = await self._refusal(Request(scope)) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> ASGIApp | None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        key, path = key.strip() if scheme.lower() == "bearer" else "", request.scope["path"]
        caller = name_of(key, self._keys)
        if caller is None and (refusal := self._browser_refusal(request)):
            return refusal
        is_open = self._has_pages and (path == LOGIN or path.startswith(f"{STATIC}/"))
        try:
            caller = caller if key or is_open else await self._logged_in(request)
        except ServerError as error:
            return problem(503, str(error), ServerError)
        if caller is None and self._keys and not is_open:
            return self._ask_for_key(request, key)
        request.state.caller = caller
        if caller is not None:
            add_to_log_context(caller=caller)
            if self._keys[caller].predict_only and not any(
                fnmatchcase(path, each) for each in self._predict_paths
            ):
                return problem(403, "this key can only ask for answers", Unauthorized)
        return None if is_open else await self._rate_refusal(caller or KEYLESS)

    async def _rate_refusal(self, caller: str) -> ASGIApp | None:
        if self._limit is None or await self._limiter.hit(self._limit, caller):
            return None
        window = await self._limiter.get_window_stats(self._limit, caller)
        wait = max(1, math.ceil(window.reset_time - time.time()))
        detail = f"more than the limit of {self._limit.amount:,} requests a minute"
        return problem(429, detail, RateLimited, {"Retry-After": str(wait)})

    def _browser_refusal(self, request: Request) -> ASGIApp | None:
        if not self._keys and not _names_this_machine(request.headers):
            return problem(
                403, "without keys, this server answers only to localhost or an address", Unauthorized
            )
        if request.method not in _READING and _is_from_another_site(request.headers):
            return problem(403, "a page of another site cannot change anything here", Unauthorized)
        return None

    async def _logged_in(self, request: Request) -> str | None:
        """Returns the name of the session's key. A session reads anything, but writes only under `/ui`."""
        cookie = request.cookies.get(SESSION_COOKIE)
        allowed = request.method in _READING or request.scope["path"].startswith(f"{PAGES}/")
        session = read_session(cookie, self._keys) if self._has_pages and cookie and allowed else None
        if session is None:
            return None
        try:
            return None if await in_thread(request.app.state.has_logged_out, session.id) else session.owner
        except ServerError:
            # Without its database this page says only what is down, and that is when it is needed.
            if request.scope["path"] == OPERATIONS:
                return session.owner
            raise

    def _ask_for_key(self, request: Request, key: str) -> ASGIApp:
        if self._has_pages and not key and "text/html" in request.headers.get("accept", ""):
            wanted = f"{request.scope['path']}?{request.url.query}" if request.method == "GET" else "/"
            return RedirectResponse(f"{LOGIN}?{urlencode({'next': wanted.rstrip('?')})}", 303)
        detail = "the key is wrong" if key else "send a key, as 'Authorization: Bearer KEY'"
        return problem(401, detail, Unauthorized, {"WWW-Authenticate": "Bearer"})


def name_of(key: str, keys: Mapping[str, NamedKey]) -> str | None:
    for name, known in keys.items():
        if hmac.compare_digest(key.encode(errors="replace"), known.key.get_secret_value().encode()):
            return name
    return None


def open_session(key: NamedKey) -> str:
    """Returns a cookie signed with the key, so any API process can check it, and changing the key ends it."""
    return _signer(key).dumps(secrets.token_hex(16))


def read_session(cookie: str, keys: Mapping[str, NamedKey]) -> Session | None:
    """Returns a cookie's session, unless it has expired or its key no longer has full access."""
    for name, key in keys.items():
        with suppress(BadData):
            session = Session(name, str(_signer(key).loads(cookie, max_age=SESSION_SECONDS)))
            return None if key.predict_only else session
    return None


def _is_from_another_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _names_this_machine(headers: Headers) -> bool:
    """Returns whether `Host` is a local name or an address, which guards against DNS rebinding."""
    try:
        host = urlsplit(f"//{headers.get('host', 'localhost')}").hostname or ""
        if "." not in host or host.endswith(".localhost") or host == socket.gethostname().lower():
            return True
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _signer(key: NamedKey) -> URLSafeTimedSerializer:
    options = {"key_derivation": "hmac", "digest_method": "sha256"}
    return URLSafeTimedSerializer(key.key.get_secret_value(), salt=SESSION_COOKIE, signer_kwargs=options)
