"""When two ways of writing are one answer."""

import re
import unicodedata
from fractions import Fraction

from textual_bayes.task import AnswerType

# The lengths keep a runaway reply from becoming a huge integer.
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,60})"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d{{1,60}})?|\.\d{{1,60}})(?:[eE][-+]?\d{{1,3}})?"
_NUMBER = re.compile(rf"(?<![\dA-Za-z.])[-+]?{_DECIMAL}(?:/(?!0+(?!\d))\d{{1,60}})?(?!\d)")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_LATEX_WRAPPER = re.compile(r"\\(?:boxed|text)\{(.*)\}|\\\((.*)\\\)|\\\[(.*)\\\]")
_SIGN = re.compile(r"(?<!\d)[-–](?:\\?[$€£¥])?(?=\.?\d)")
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|-?\d+(?:\.\d+)?|[^\W\d\u3040-\u30ff\u3400-\u9fff]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ARTICLE = re.compile(r"^(?:the|an?) (?=\w\w)")
_ENCLOSING = {"()", "[]", "<>", '""', "''", "“”", "‘’", "«»", "「」", "《》", "**", "__", "``", "$$"}
_TRAILING = ".,;:!?。、 "


def tidy(text: str) -> str:
    """An answer as it is shown: without markup, quotes or closing punctuation around it."""
    text = " ".join(text.split())
    for _ in range(8):
        inner = text.rstrip(_TRAILING) or text
        if wrapped := _LATEX_WRAPPER.fullmatch(inner):
            inner = wrapped[wrapped.lastindex or 0]
        elif _is_enclosed(inner):
            inner = inner[1:-1]
        if inner.strip() in (text, ""):
            break
        text = inner.strip()
    return text


def _is_enclosed(text: str) -> bool:
    # Not "(a) or (b)", whose first bracket closes early.
    return (
        len(text) > 2 and text[0] + text[-1] in _ENCLOSING and text[-1] not in text.strip(text[0] + text[-1])
    )


def find_numbers(text: str) -> list[str]:
    """The numbers in a text, in order, without thousands separators."""
    text = _SIGN.sub("-", _LATEX_FRACTION.sub(r"\1/\2", _compatible(text))).replace("{,}", ",")
    return [number.replace(",", "").lstrip("+") for number in _NUMBER.findall(text)]


def as_number(text: str) -> Fraction | None:
    """The exact value of a text that is one number and nothing else."""
    text = _LATEX_FRACTION.sub(r"\1/\2", tidy(_compatible(text)))
    if not _NUMBER.fullmatch(text):
        return None
    numerator, _, denominator = text.replace(",", "").partition("/")
    return Fraction(numerator) / (int(denominator or 1) or 1)


def normalise(text: str, answer_type: AnswerType = "text") -> str:
    """A key that is equal for answers that differ only in how they are written."""
    if answer_type == "number" and (value := as_number(text)) is not None:
        return str(value)
    key = tidy(_compatible(text)).casefold()
    # The user spelt out the choices, so "A team" and "team" may well be two.
    return key if answer_type == "choice" else _ARTICLE.sub("", _THOUSANDS.sub("", key))


def words(text: str) -> list[str]:
    return _WORD.findall(normalise(text))


def _compatible(text: str) -> str:
    # NFKC would turn 2² into 22, so only full-width and ligature forms are folded.
    folded = re.sub("[\ufb00-\ufb06\uff01-\uffef]+", lambda run: unicodedata.normalize("NFKC", run[0]), text)
    return unicodedata.normalize("NFC", folded).replace("−", "-").replace("’", "'").replace("‘", "'")
