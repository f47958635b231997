"""Splitting an answer into claims, and checking claims against a text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from textual_bayes.chat import ChatModel
from textual_bayes.ensemble.choices import score_choices
from textual_bayes.ensemble.judges import ask_until_read
from textual_bayes.errors import require
from textual_bayes.factuality import templates
from textual_bayes.keys import Key
from textual_bayes.surrogate.interface import Surrogate
from textual_bayes.task import ANSWER_MARK
from textual_bayes.text import storable

MOST_CLAIMS = 200

Verdict = float | None
"""From 1 for supported to -1 for contradicted. None if the judge's reply could not be read."""

_SCORES = {"supported": 1.0, "unknown": 0.0, "contradicted": -1.0}
_BULLET = re.compile(r"^\s*(?:[-*•]|\d{1,3}[.)])\s+(\S.*?)\s*$", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[a-zà-ÿа-я\d)\"'”]{3}[.!?])\s+|(?<=[。！？])|\n+")
_VERDICT = re.compile(
    r"^[\s*_#>-]*(?:claim )?(\d{1,3})[\s*_.:)–-]+"
    r"(supported(?![^\w\n]*(?:no|not|false|partial\w*|partly)\b)|unknown|contradicted)[*_]*\s*(?:$|[.:(–—-])",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Check:
    question: str
    claims: Sequence[str]
    evidence: str | None
    """None stands for the judge's own knowledge."""


class Checker(Protocol):
    def check(self, key: Key, checks: Sequence[Check]) -> list[list[Verdict]]: ...


@dataclass(frozen=True)
class ChatChecker:
    """One call covers all the claims of a check."""

    model: ChatModel

    def check(self, key: Key, checks: Sequence[Check]) -> list[list[Verdict]]:
        due = [check for check in checks if check.claims]
        chats = [templates.checking(check.question, check.claims, check.evidence) for check in due]
        read = ask_until_read(
            self.model, key, chats, lambda at, reply: read_verdicts(reply, len(due[at].claims))
        )
        return [(read.pop(0) or [None] * len(check.claims)) if check.claims else [] for check in checks]


@dataclass(frozen=True)
class LocalChecker:
    """The surrogate's own model. A verdict is its probability of "yes" minus that of "no"."""

    surrogate: Surrogate

    def check(self, key: Key, checks: Sequence[Check]) -> list[list[Verdict]]:
        chats = [templates.checking_one(claim, check.evidence) for check in checks for claim in check.claims]
        openings = [(chat, ANSWER_MARK) for chat in chats]
        odds = iter(require(score_choices(self.surrogate, ("yes", "no"), openings)) if chats else [])
        return [[2 * math.exp(next(odds)["yes"]) - 1 for _ in check.claims] for check in checks]


@dataclass(frozen=True)
class SplitAnswer:
    claims: list[str]
    is_rough: bool
    """The judge could not be read, so these are the answer's sentences; or there were too many to keep."""


def split_claims(model: ChatModel, key: Key, answers: Sequence[tuple[str, str]]) -> list[SplitAnswer]:
    """For each (question, answer)."""
    chats = [templates.splitting(question, answer) for question, answer in answers if answer.strip()]
    read = ask_until_read(model, key, chats, lambda _, reply: read_claims(reply))
    return [_settle(answer, read.pop(0) if answer.strip() else []) for _, answer in answers]


def _settle(answer: str, read: list[str] | None) -> SplitAnswer:
    claims = list(dict.fromkeys(map(storable, sentences(answer) if read is None else read)))
    return SplitAnswer(claims[:MOST_CLAIMS], is_rough=read is None or len(claims) > MOST_CLAIMS)


def merge_claims(model: ChatModel, key: Key, question: str, claims: Sequence[str]) -> str | None:
    chat = templates.merging(question, claims)
    return ask_until_read(model, key, [chat], lambda _, reply: storable(reply) or None)[0]


def sentences(text: str) -> list[str]:
    return [sentence for sentence in map(str.strip, _SENTENCE_END.split(text)) if sentence]


def read_claims(reply: str) -> list[str] | None:
    if reply.strip("-*. \n").lower() == templates.NO_CLAIMS.lower():
        return []
    return _BULLET.findall(reply) or None


def read_verdicts(reply: str, count: int) -> list[Verdict] | None:
    """All or nothing: a reply that skips a number, or gives it two verdicts, may have shifted the rest."""
    found = {(int(number), _SCORES[word.lower()]) for number, word in _VERDICT.findall(reply)}
    if sorted(number for number, _ in found) != list(range(1, count + 1)):
        return None
    return [score for _, score in sorted(found)]
