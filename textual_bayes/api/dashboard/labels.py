"""The labels that forms give to the API's fields, and messages reworded to use them."""

import re

LABELS = {
    "name": "Name",
    "prompt": "Your own prompt",
    "constraints": "What a good prompt says",
    "initial_prompt": "A prompt to start from",
    "answer_type": "Answers are",
    "choices": "Choices",
    "tolerance": "Tolerance",
    "schema": "JSON Schema",
    "unanswerable": "Unanswerable target",
    "demonstrations": "Demonstrations",
    "decider": "Decider",
    "models.answer": "Answering model",
    "models.fallback": "Fallback model",
    "models.prior": "Prior model",
    "models.critic": "Critic model",
    "models.judge": "Judge model",
    "sampler.chains": "Chains",
    "sampler.warmup": "Warm-up steps",
    "sampler.steps": "Kept steps",
    "sampler.beta": "Beta",
    "calibration.max_error": "Largest error rate",
    "calibration.alpha": "Largest error rate",
    "calibration.max_miss": "Most misses of a label",
    "max_error": "Largest error rate",
    "max_miss": "Most misses of a label",
    "budget.max_usd": "Most dollars",
    "budget.max_calls": "Most hosted calls",
    "budget.max_tokens": "Most hosted tokens",
    "max_usd": "Most dollars",
    "max_calls": "Most hosted calls",
    "max_tokens": "Most hosted tokens",
    "steps": "More steps for each chain",
    "samples": "Answers to each row",
    "baseline_prompt": "The prompt that the baselines start from",
    "against": "Compare it with",
    "examples": "File of examples",
    "input": "Question",
}

_WORDS = "|".join(name for name in LABELS if name.isalpha())
_NAMES = "|".join(re.escape(name) for name in LABELS if not name.isalpha() and name != "max_tokens")
# A field that is an ordinary word is one only where it opens a fault. Providers have a `max_tokens` too.
_FIELD = re.compile(
    rf"(?:^|(?<=; ))({_WORDS})(?:\[\d+\])?(?=: )|(?<![\w.'-])({_NAMES}|max_tokens(?= =))(?:\.name)?\b", re.M
)


def in_form_words(message: str) -> str:
    """Returns a message with each of the API's fields called by its label."""
    reworded = _FIELD.sub(lambda found: f"“{LABELS[found[1] or found[2]]}”", message)
    return re.sub(r"”: (?:Input|String|List|Value) should", "” should", reworded)
