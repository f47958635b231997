"""Reading a posted form: its CSRF token, its rates, and messages about it in the form's own words."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from textual_bayes.api.dashboard.labels import in_form_words as in_form_words
from textual_bayes.api.dashboard.pages import TOKEN_COOKIE
from textual_bayes.errors import InvalidInput
from textual_bayes.files.decoding import File, with_line_feeds
from textual_bayes.jobs.fit.submit import digest
from textual_bayes.models.budgets import Budget

MOST_FIELDS = 50
FIELD_BYTES = 12 * 2**20
"""The size limit of a field, which fits the longest input once it is percent-encoded."""
KEPT_WHOLE = ("prompt",)
"""The fields that keep the spaces at their ends."""

_RATE = re.compile(r"([0-9]*[.,]?[0-9]+(?:e-[0-9]+)?)\s*(%?)")
_LABELLED_RATE = re.compile(r"(.+?)=\s*([0-9]*[.,]?[0-9]+(?:e-[0-9]+)?\s*%?)\s*(?:[,;]|$)")


@dataclass(frozen=True)
class Form:
    values: dict[str, str]
    """The text fields that are not blank, by name. Of two with one name, the later counts."""
    file: File | None = None
    token: str = ""
    """The CSRF token, which is the same for all of one browser's forms."""

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.values[name] for name in names if name in self.values}

    @property
    def budget(self) -> dict[str, Any]:
        return self.given(*Budget.model_fields)


async def _read(request: Request) -> Form:
    async with request.form(max_files=1, max_fields=MOST_FIELDS, max_part_size=FIELD_BYTES) as posted:
        texts = {
            name: with_line_feeds(value if name in KEPT_WHOLE else value.strip())
            for name, value in posted.multi_items()
            if isinstance(value, str) and value.strip()
        }
        token, expected = texts.pop("token", ""), request.cookies.get(TOKEN_COOKIE, "")
        if not (
            token and hmac.compare_digest(token.encode(errors="replace"), expected.encode(errors="replace"))
        ):
            raise HTTPException(403, "this form is out of date, or is not the dashboard's: reload its page")
        upload, file = posted.get("file"), None
        if isinstance(upload, UploadFile) and upload.filename:
            file = File(upload.filename, await upload.read())
    return Form(texts, file, token)


PostedForm = Annotated[Form, Depends(_read)]


def idempotency_key(form: Form, request: BaseModel, *more: str | None) -> str | None:
    """Returns one key for a browser's identical requests, so that Back and then Start pays only once."""
    if "start" not in form.values:
        return None
    return f"form {hashlib.sha256(ascii((form.token, digest(request), more)).encode()).hexdigest()}"


def rate(text: str, label: str) -> float:
    """Returns the share that a user typed. `10`, `10%` and `0.1` all mean a tenth."""
    if found := _RATE.fullmatch(text.strip()):
        number = float(found[1].replace(",", "."))
        share = round(number / 100, 12) if found[2] or number >= 1 else number
        if 0 < share < 1:
            return share
    raise InvalidInput(f"“{label}” must be above 0 and below 100%, such as 10% or 0.1")


def rates_by_label(text: str, label: str) -> dict[str, float]:
    """Returns the shares in a text such as `fraud=5%, spam=0.1`."""
    if _LABELLED_RATE.sub("", text).strip():
        raise InvalidInput(f"“{label}” must look like fraud=5%, with commas between several")
    return {name.strip(): rate(share, label) for name, share in _LABELLED_RATE.findall(text)}
