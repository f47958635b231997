"""Rows that hold a conversation, as fine-tuning and evaluation files do."""

from collections.abc import Sequence
from typing import Any

from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Layout, NamedRow, Seen, plain, up_to_two
from textual_bayes.models.chat import Message, text_of
from textual_bayes.task.definition import Question

CHAT_COLUMNS = ("messages", "conversations", "conversation", "input", "prompt")
_ROLES: dict[str, Any] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
}


def flatten_chats(rows: Sequence[NamedRow], layout: Layout, seen: Seen) -> list[NamedRow]:
    """Returns the rows with each conversation turned into an input, a context and a target."""
    chats = {index: chat for index, row in enumerate(rows) if (chat := _find_chat(row))}
    openings = seen.openings = up_to_two(seen.openings, (messages[0] for _, messages in chats.values()))
    # One system message on every row is the prompt, which the job is there to replace.
    shared = len(openings) == 1 and next(iter(openings)).role == "system"
    if shared:
        text = shorten(next(iter(openings)).content, 80)
        layout.notify(
            f"the system message {text!r} is on every row, so it was left out. It would suit initial_prompt."
        )
    flat = list(rows)
    for index, (column, messages) in chats.items():
        place, cells = rows[index]
        others = {name: cell for name, cell in cells.items() if name != column}
        if _is_chat(others.get("completion")):
            messages += [_message(f"{place}: the completion", each) for each in others.pop("completion")]
        flat[index] = place, _columns(place, messages[shared:], others, layout)
    return flat


def _find_chat(row: NamedRow) -> tuple[str, list[Message]] | None:
    place, cells = row
    for name, cell in cells.items():
        if plain(name) in CHAT_COLUMNS and _is_chat(cell):
            return name, [_message(f"{place}: message {n}", each) for n, each in enumerate(cell, start=1)]
    return None


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], dict)


def _message(place: str, item: Any) -> Message:
    fields = item if isinstance(item, dict) else {}
    role = _ROLES.get(str(fields.get("role", fields.get("from"))).lower())
    if role is None:
        raise InvalidInput(f"{place} needs the role system, user or assistant")
    content = text_of(fields.get("content", fields.get("value")))
    if content is None:
        raise InvalidInput(f"{place} must hold text, and nothing else")
    return Message(role, content)


def _columns(place: str, messages: list[Message], others: dict[str, Any], layout: Layout) -> dict[str, Any]:
    answered = bool(messages) and messages[-1].role == "assistant"
    asked = messages[:-1] if answered else messages
    if not asked or asked[-1].role != "user":
        raise InvalidInput(f"{place}: the chat must end with a user's message, or with the reply to one")
    question = Question.from_chat(asked)
    if not layout.named("input"):
        others["input"] = question.input
    if answered and not layout.named("target"):
        others.setdefault("target", messages[-1].content)
    if question.context:
        column = next(iter(layout.candidates("context", list(others))), "context")
        others[column] = f"{others[column]}\n\n{question.context}" if others.get(column) else question.context
    return others
