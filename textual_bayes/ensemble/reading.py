"""Finding the answer in a model's reply. When in doubt it is unreadable, which only lowers agreement."""

import re
from collections.abc import Sequence

from textual_bayes.ensemble.normalise import as_number, find_numbers, normalise, tidy
from textual_bayes.task import ANSWER_MARK, Task
from textual_bayes.text import without_thinking

_MARK = re.compile(r"(?:[*_]{1,2})?(?:final )?(?<![a-z])answer[*_]{0,2} ?[:：][*_]{0,2}", re.IGNORECASE)
_DELIMITER = re.compile(r"\\\[|\\\]|\$\$|```\w*|")
_IGNORANCE = re.compile(
    r"(?:sorry, )?(?:i (?:do not|don't) know|(?:i have )?no idea|(?:i am |i'm )?not sure)"
)
_REFUSAL = re.compile(r"\bi(?: am|'m) (?:sorry|unable|not)\b|\bi (?:cannot|can't|do not|don't|have no)\b")
_NEGATION = re.compile(r"\b(?:not|never|neither|cannot|if|whether)\b|n't\b", re.IGNORECASE)
# What may part a choice from its explanation: "B) a moon", "Yes, because", "4/5".
_BEFORE_EXPLANATION = re.compile(r"[).,:;!]\s|[，。：]|\s[(\-–—]|\s(?:because|since)\b|(?<=\d)(?:/| out of )")
# With any of these, the digits alone are not the value.
_MODIFIER = re.compile(r"\\(?:sqrt|pi|times|cdot)|[√π^²³¼-¾⅐-⅞]|\b(?:hundred|thousand|[mb]illion|trillion)\b")


def split_reply(reply: str) -> tuple[str, str | None]:
    """The reasoning, and the first line after the last `Answer:` (None if there is no such mark)."""
    reply = without_thinking(reply)
    marks = list(_MARK.finditer(reply))
    if not marks:
        return reply, None
    mark = next((mark for mark in reversed(marks) if _is_deliberate(mark)), marks[-1])
    line = next(iter(_lines(reply[mark.end() :])), "")
    if mark[0].count("*") == 2:  # The whole line is bold.
        line = line.rstrip("*.")
    return reply[: mark.start()].strip(), line


def read_answer(reply: str, task: Task) -> str | None:
    """The answer that a reply gives, or None if it gives none that fits the task."""
    reasoning, stated = split_reply(reply)
    lines = _lines(reasoning) if stated is None else [stated]
    line = tidy(lines[-1]) if lines else ""
    if choice := find_choice(line, task.choices):
        return choice
    plain = normalise(line)
    if _IGNORANCE.fullmatch(plain) or (stated is None and _REFUSAL.search(plain)):
        return None
    if task.answer_type == "choice":
        return _read_choice(line, task.choices)
    if task.answer_type == "number":
        return _read_number(line)
    # Without a mark, the last of several lines is as likely to be a pleasantry as the answer.
    return line if len(lines) == 1 and line.strip(".*_ ") else None


def read_given(text: str, task: Task) -> str | None:
    """A bare answer, of any length, or a whole reply that ends in one."""
    if task.answer_type == "text" and split_reply(text)[1] is None:
        text = f"{ANSWER_MARK} {' '.join(without_thinking(text).split())}"
    return read_answer(text, task)


def find_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that a text spells, apart from case, spacing and the punctuation around it."""
    if text in choices:
        return text
    key = normalise(text, "choice")
    return next((choice for choice in choices if normalise(choice, "choice") == key), None)


def _is_deliberate(mark: re.Match[str]) -> bool:
    """Not the word in passing, as in "Confidence in this answer: high"."""
    before = mark.string[max(0, mark.start() - 20) : mark.start()].rpartition("\n")[2]
    return mark[0].strip("*_")[0] != "a" or not before.strip(" #>*-")


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if not _DELIMITER.fullmatch(line)]


def _read_choice(line: str, choices: Sequence[str]) -> str | None:
    """A choice that opens the line and is then explained, or one that ends it, as in "It is positive"."""
    line = re.sub(r"^(?:option|choice) ", "", line, flags=re.IGNORECASE)
    for gap in _BEFORE_EXPLANATION.finditer(line[:200]):
        if choice := find_choice(line[: gap.start()].lstrip("("), choices):
            rest = line[gap.end() :].strip()
            hedged = rest.startswith("or ") or (gap[0] == ", " and find_choice(rest, choices))
            return None if hedged else choice
    subject, copula, ending = line.rpartition(" is ")
    return find_choice(ending, choices) if copula and not _NEGATION.search(subject) else None


def _read_number(line: str) -> str | None:
    result = re.sub(r"(?<=\S) \([^()]*\)$", "", line).rpartition("=")[
        2
    ]  # Not the aside in "18 (with x = 3)".
    numbers = [] if _MODIFIER.search(result) else find_numbers(result)
    return numbers[0] if len({as_number(number) for number in numbers}) == 1 else None
