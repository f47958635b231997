"""A request to a job, as a command and as a program to copy. Users' text stays text in both."""

import json
import shlex
from collections.abc import Sequence

from textual_bayes.common.text import shorten
from textual_bayes.schemas.review import LabelledRow

LONGEST_INPUT = 160


def snippets(
    url: str, job: str, rows: Sequence[LabelledRow], is_long: bool, has_keys: bool
) -> dict[str, str]:
    """Returns the request in each language. Its input is the first of the job's rows that is short."""
    row = next((each for each in rows if len(each.input) <= LONGEST_INPUT), rows[0] if rows else None)
    question = {"input": shorten(row.input, LONGEST_INPUT) if row else "Your input"}
    if row and row.context:
        question["context"] = shorten(row.context, LONGEST_INPUT)
    return {
        "curl": _command(url, {"job": job, **question}, is_long, has_keys),
        "Python": _program(url, job, question, is_long, has_keys),
    }


def _command(url: str, body: dict[str, str], is_long: bool, has_keys: bool) -> str:
    # A terminal would obey a control character, and a page would hide it, so each is spelled out.
    text = "".join(
        each if each.isprintable() else json.dumps(each)[1:-1]
        for each in json.dumps(body, ensure_ascii=False)
    )
    # The fish shell reads two backslashes as one, even inside single quotes.
    text = text.replace("\\\\", "\\u005c")
    lines = [
        f"curl {shlex.quote(url + ('/claims/filter' if is_long else '/predict'))}",
        *(['-H "Authorization: Bearer $API_KEY"'] if has_keys else []),
        "-H 'Content-Type: application/json'",
        f"-d {shlex.quote(text)}",
    ]
    return " \\\n  ".join(lines)


def _program(url: str, job: str, question: dict[str, str], is_long: bool, has_keys: bool) -> str:
    context = f", context={question['context']!r}" if "context" in question else ""
    method, shown = (
        ("filter_claims", "reply.answer") if is_long else ("predict", "reply.answer, reply.confidence")
    )
    lines = [
        *(["import os"] if has_keys else []),
        "from textual_bayes import Client",
        "",
        f"client = Client({url!r}, os.environ['API_KEY'])" if has_keys else f"client = Client({url!r})",
        f"reply = client.{method}({job!r}, {question['input']!r}{context})",
        f"print({shown}, reply.abstain)",
    ]
    return "\n".join(lines)
