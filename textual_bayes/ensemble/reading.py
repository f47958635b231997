"""Finding the answer in a model's reply."""

import re
from collections.abc import Sequence

from textual_bayes.ensemble.normalise import as_number, find_numbers, normalise, tidy
from textual_bayes.task import Task
from textual_bayes.text import without_thinking

_MARK = re.compile(r"(?:[*_]{1,2})?(?:final )?(?<![a-z])answer[*_]{0,2} ?[:：][*_]{0,2}", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|no|never|neither|non)\b|n't\b", re.IGNORECASE)


def split_reply(reply: str) -> tuple[str, str | None]:
    """The reasoning, and the first line after the last `Answer:` (None if there is no such mark)."""
    reply = without_thinking(reply)
    marks = list(_MARK.finditer(reply))
    if not marks:
        return reply, None
    line = reply[marks[-1].end() :].strip().partition("\n")[0].strip()
    if marks[-1][0].count("*") == 2:  # The whole line is bold.
        line = line.rstrip("*.")
    return reply[: marks[-1].start()].strip(), line


def read_answer(reply: str, task: Task) -> str | None:
    """The answer that a reply gives, or None if it gives none that fits the task."""
    reasoning, stated = split_reply(reply)
    line = tidy(reasoning.rpartition("\n")[2] if stated is None else stated)
    if task.answer_type == "choice":
        return _read_choice(line, task.choices)
    if task.answer_type == "number":
        return _read_number(line)
    return line if line.strip(".*_ ") else None


def find_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that a text spells, apart from case, spacing and the punctuation around it."""
    if text in choices:
        return text
    key = normalise(text, "choice")
    return next((choice for choice in choices if normalise(choice, "choice") == key), None)


def _read_choice(line: str, choices: Sequence[str]) -> str | None:
    if choice := find_choice(line, choices):
        return choice
    mentioned = []
    for choice in sorted(choices, key=len, reverse=True):  # "very good" is no mention of "good".
        line, count = _mention(choice).subn("\x00", line)
        if count:
            mentioned.append(choice)
    negated = _NEGATION.search(line.partition("\x00")[0])
    return mentioned[0] if len(mentioned) == 1 and not negated else None


def _mention(choice: str) -> re.Pattern[str]:
    # A lone "A" or "I" before a lower-case word is English, not a choice.
    if len(choice) == 1 and choice.isascii():
        word = r"(?! (?!or\b|and\b|is\b)[a-z])" if choice in "AaI" else ""
        return re.compile(rf"(?<![\w-]){re.escape(choice)}(?!\w){word}")
    return re.compile(rf"(?<![a-z0-9]){re.escape(choice)}(?![a-z0-9])", re.IGNORECASE)


def _read_number(line: str) -> str | None:
    numbers = find_numbers(line.rpartition("=")[2])
    return numbers[0] if len({as_number(number) for number in numbers}) == 1 else None
