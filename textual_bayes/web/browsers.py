"""What a browser needs beyond a key: a session, and protection from other sites' pages."""

import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.datastructures import Headers

from textual_bayes.settings import NamedKey

PAGES = "/ui"
LOGIN = f"{PAGES}/login"
STATIC = f"{PAGES}/static"

SESSION_COOKIE = "textual_bayes_session"
SESSION_SECONDS = 12 * 3600


def open_session(key: NamedKey) -> str:
    """It is signed with the key, so any API process can check it, and changing the key ends it."""
    return _signer(key).dumps("session")


def session_owner(session: str, keys: Mapping[str, NamedKey]) -> str | None:
    for name, key in keys.items():
        with suppress(BadData):
            _signer(key).loads(session, max_age=SESSION_SECONDS)
            return name
    return None


def is_from_another_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def names_this_machine(headers: Headers) -> bool:
    """A site can point its own domain at loopback, and would then count as this server's own."""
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
