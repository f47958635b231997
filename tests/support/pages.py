"""The dashboard over plain HTTP: what a page says, and posting a form as a browser would."""

import html
import re

from textual_bayes.api.dashboard.pages import TOKEN_COOKIE


def text_of(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def fields_of(response):
    """Returns the values that a page's fields start with."""
    found = re.findall(r'<input[^>]* name="(\w+)" value="([^"]*)"', response.text)
    return {name: html.unescape(value) for name, value in found}


def post(service, path, file=None, **fields):
    """Posts a form, and follows where it leads."""
    if TOKEN_COOKIE not in service.http.cookies:
        service.http.get("/ui/playground")
    data = fields | {"token": service.http.cookies[TOKEN_COOKIE]}
    return service.http.post(path, data=data, files=file and {"file": file}, follow_redirects=True)


def as_csv(rows):
    return "rows.csv", "\n".join(
        ["input,target", *(f"{row['input']},{row['target']}" for row in rows)]
    ).encode()
