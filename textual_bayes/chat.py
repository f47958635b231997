"""What the core asks of a chat model, whoever serves it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from textual_bayes.errors import ModelError


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


Chat = tuple[Message, ...]


@dataclass(frozen=True)
class ChatRequest:
    messages: Chat
    seed: int


@dataclass(frozen=True)
class Completion:
    text: str
    finished: bool = True
    """False if the reply was cut off, by the token limit or a filter."""
    input_tokens: int = 0
    output_tokens: int = 0


class ChatModel(Protocol):
    def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        """One independent reply to each request, in order. One failure does not spoil the rest."""
        ...
