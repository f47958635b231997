"""Page rendering, cookies, and the route class that shows a failure as a page."""

import re
import secrets
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from textual_bayes._version import __version__
from textual_bayes.api.dashboard.labels import in_form_words
from textual_bayes.common.text import percent, shorten, storable
from textual_bayes.common.validation import describe_faults
from textual_bayes.display import budgets, comparison, costs, fields, formatting
from textual_bayes.display.verdict import out_of_100
from textual_bayes.errors import TextualBayesError
from textual_bayes.web.problems import status_of

TOKEN_COOKIE = "textual_bayes_form"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _query(**parameters: object) -> str:
    return "?" + urlencode({name: value for name, value in parameters.items() if value not in (None, "")})


def _sentence(message: str) -> str:
    """Returns a warning, which the API words as a clause, as a sentence in the forms' words."""
    text = re.sub(r"`(\w+)`", r"“\1”", in_form_words(message))
    opening = text[:1].upper() if text.partition(" ")[0].rstrip(",").isalpha() else text[:1]
    return opening + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


_templates = Environment(
    loader=PackageLoader("textual_bayes.api.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "formatting": formatting,
    "by_field": fields,
    "budgets": budgets,
    "comparison": comparison,
    "costs": costs,
    "version": __version__,
    "query": _query,
}
_templates.filters |= {
    "number": "{:,.0f}".format,
    "percent": percent,
    "duration": formatting.duration,
    "shorten": shorten,
    "plainly": in_form_words,
    "sentence": _sentence,
    "out_of_100": out_of_100,
}


def page(request: Request, template: str, status_code: int = 200, **values: Any) -> Response:
    token = request.cookies.get(TOKEN_COOKIE) or secrets.token_urlsafe()
    html = _templates.get_template(template).render(
        path=request.url.path, caller=request.state.caller, token=token, **values
    )
    response = HTMLResponse(storable(html), status_code, _HEADERS)
    if not request.cookies.get(TOKEN_COOKIE):
        set_cookie(request, response, TOKEN_COOKIE, token)
    return response


def see_other(path: str) -> Response:
    return RedirectResponse(path, 303)


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int | None = None
) -> None:
    # Behind a proxy that speaks TLS, the server itself sees plain HTTP.
    is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(name, value, max_age=seconds, secure=is_secure, httponly=True, samesite="lax")


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except TextualBayesError as error:
                status, detail = status_of(error), str(error)
            except RequestValidationError as error:
                status, detail = 422, describe_faults(error.errors())
            except HTTPException as error:
                status, detail = error.status_code, error.detail
            return page(
                request, "error.html", status, title=HTTPStatus(status).phrase, error=in_form_words(detail)
            )

        return handle_or_explain
