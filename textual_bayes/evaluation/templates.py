"""The fixed text of the baselines."""

from textual_bayes.chat import Chat, Message

STEP_BY_STEP = "Think step by step."

PERSONAS = (
    "You are a helpful assistant.",
    "You are a careful expert.",
    "You are a patient teacher.",
    "You are a sceptical scientist.",
    "You are a reference librarian.",
    "You are a practical engineer.",
    "You are a newspaper's fact-checker.",
    "You are a curious student.",
    "You are an impartial examiner.",
    "You are a seasoned analyst.",
    "You are a friendly guide.",
    "You are a meticulous editor.",
    "You are a university professor.",
    "You are a plain-spoken adviser.",
    "You are a thorough researcher.",
    "You are a quiz champion.",
)

PARAPHRASE_OPENING = 'In other words: "'


def paraphrase(text: str) -> Chat:
    request = (
        "Say the text below in other words. Keep its meaning, its language and any options that it lists. "
        f"Do not answer it, and reply with the new wording only.\n\nText: {text}"
    )
    return (Message("user", request),)
