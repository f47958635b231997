"""The login and logout routes. Logging in exchanges a key for a session cookie."""

import re

from fastapi import Depends, HTTPException, Request, Response

from textual_bayes.api.dashboard.forms import PostedForm
from textual_bayes.api.dashboard.pages import page, page_router, see_other, set_cookie
from textual_bayes.api.dependencies import Backend, CurrentBackend
from textual_bayes.web import access

router = page_router()

LOGIN_BYTES = 16_384

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


async def _is_small(request: Request) -> None:
    """Refuses a large body, because anyone may post to the login without a key."""
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > LOGIN_BYTES:
        raise HTTPException(413, f"a login must state its length, of at most {LOGIN_BYTES:,} bytes")


@router.get(access.LOGIN)
def login_page(request: Request, backend: CurrentBackend, next: str = "/") -> Response:
    if not backend.settings.all_keys:
        return see_other("/")
    return page(request, "login.html", next=next, error=None)


@router.post(access.LOGIN, dependencies=[Depends(_is_small)])
def log_in(request: Request, form: PostedForm, backend: CurrentBackend) -> Response:
    keys, wanted = backend.settings.all_keys, form.values.get("next", "/")
    name = access.name_of(form.values.get("key", ""), keys)
    if name is None or keys[name].predict_only:
        error = "the key is wrong" if name is None else "this key can only ask for answers"
        return page(request, "login.html", 403, next=wanted, error=error)
    response = see_other(wanted if _OWN_PATH.fullmatch(wanted) else "/")
    session = access.open_session(keys[name])
    set_cookie(request, response, access.SESSION_COOKIE, session, access.SESSION_SECONDS)
    return response


def has_logged_out(backend: Backend, session_id: str) -> bool:
    return bool(backend.storage.operations.dismissed([f"session {session_id}"]))


@router.post("/ui/logout")
def log_out(request: Request, form: PostedForm, backend: CurrentBackend) -> Response:
    cookie = request.cookies.get(access.SESSION_COOKIE, "")
    if session := access.read_session(cookie, backend.settings.all_keys):
        backend.storage.operations.dismiss(f"session {session.id}", access.SESSION_SECONDS)
    response = see_other(access.LOGIN)
    response.delete_cookie(access.SESSION_COOKIE)
    return response
