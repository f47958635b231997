"""A task's examples, and the chat that puts one of its questions to a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from textual_bayes.chat import Chat, Message

SYSTEM = "system"
"""The name of a one-prompt job's prompt."""

ANSWER_MARK = "Answer:"

Prompts = Mapping[str, str]
AnswerType = Literal["choice", "number", "text"]

# The format is fixed text outside the sampled prompt, so no move can break the reading of answers.
_FORMATS: dict[AnswerType, str] = {
    "choice": 'End your reply with "Answer:" and one of: {choices}.',
    "number": 'End your reply with "Answer:" and a number.',
    "text": 'End your reply with "Answer:" and a short answer.',
}


@dataclass(frozen=True)
class Question:
    input: str
    context: str | None = None

    @property
    def text(self) -> str:
        return f"{self.context}\n\n{self.input}" if self.context else self.input


@dataclass(frozen=True)
class Example:
    row: int
    """Counted from 1, in the order that the user gave."""
    question: Question
    targets: tuple[str, ...]
    """The accepted answers."""


@dataclass(frozen=True)
class Task:
    answer_type: AnswerType = "text"
    choices: tuple[str, ...] = ()

    def chat(self, prompts: Prompts, question: Question) -> Chat:
        # All that questions have in common comes first, where an engine computes it once.
        answer_format = _FORMATS[self.answer_type].format(choices=", ".join(self.choices))
        return Message("system", f"{prompts[SYSTEM]}\n\n{answer_format}"), Message("user", question.text)


def answer_prefill(reasoning: str = "") -> str:
    """The opening of a reply whose next words are the answer."""
    return f"{reasoning}\n{ANSWER_MARK}" if reasoning else ANSWER_MARK
