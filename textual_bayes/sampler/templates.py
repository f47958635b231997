"""Every request that the sampler makes of a model.

`prior` defines the prior itself: rewording it changes the target of any job that is resumed afterwards.
"""

from collections.abc import Sequence

from textual_bayes.chat import Chat, Message
from textual_bayes.ensemble.systems import Reply
from textual_bayes.task import Example
from textual_bayes.text import shorten

# A small model writes a usable prompt once its reply has been opened for it.
PROMPT_PREFILL = 'Instruction: "'

QUOTED_CHARACTERS = 1500
"""How much of an example's input, or of a reply, the critic reads."""


def prior(constraints: str, one_line: bool) -> Chat:
    return _user(_brief(constraints), _form(one_line))


def guided(constraints: str, feedback: str, one_line: bool) -> Chat:
    return _user(_brief(constraints), f"Advice: {feedback}", _form(one_line))


def rewrite(constraints: str, prompt: str, feedback: str, one_line: bool, max_tokens: int) -> Chat:
    return _user(
        _brief(constraints),
        f"The current instruction is:\n{prompt}",
        f"Feedback on it: {feedback}",
        f"Write a better one, in at most {max_tokens * 3 // 5} words. {_form(one_line)}",
    )


def critique(prompt: str, runs: Sequence[tuple[Example, Reply]]) -> Chat:
    return _user(
        f"An AI assistant was given this instruction:\n{prompt}",
        *(_describe(example, reply) for example, reply in runs),
        "In one or two sentences, and in the instruction's language, say how the instruction should change "
        "to get more right answers on inputs of this kind. Do not quote the inputs or their answers.",
    )


def unquote_prompt(reply: str) -> str:
    """A hosted model's prompt, without the label and quotes that it may have put around it."""
    text = reply.removeprefix("Instruction:").strip()
    return text[1:-1] if text.count('"') == 2 and text[0] == text[-1] == '"' else text


def _describe(example: Example, reply: Reply) -> str:
    reasoning = f"Its reasoning: {shorten(reply.reasoning, QUOTED_CHARACTERS)}\n" if reply.reasoning else ""
    return (
        f"Input: {shorten(example.question.text, QUOTED_CHARACTERS)}\n{reasoning}"
        f"Its answer: {shorten(reply.answer or '(unreadable)', QUOTED_CHARACTERS)}\n"
        f"Right answer: {shorten(example.targets[0], QUOTED_CHARACTERS)}"
    )


def _brief(constraints: str) -> str:
    # This request is in English, which would otherwise pull the prompt into English too.
    foreign = any(character.isalpha() and not character.isascii() for character in constraints)
    language = ", in the language of the requirements" if foreign else ""
    return (
        f"Write an instruction for an AI assistant{language}. It must meet these requirements:\n{constraints}"
    )


def _form(one_line: bool) -> str:
    return "Reply with the instruction only, on one line." if one_line else "Reply with the instruction only."


def _user(*paragraphs: str) -> Chat:
    return (Message("user", "\n\n".join(paragraphs)),)
