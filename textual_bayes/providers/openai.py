"""The OpenAI chat completions API, and the many servers that imitate it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from textual_bayes.chat import ChatRequest, Completion
from textual_bayes.errors import ModelError
from textual_bayes.providers.endpoint import Endpoint
from textual_bayes.providers.faults import Rejected
from textual_bayes.text import storable

_TOKEN_LIMITS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


@dataclass
class OpenAIChat:
    """A `ChatModel`. It sends no optional field that was not asked for, and never `n`."""

    endpoint: Endpoint
    model: str
    max_output_tokens: int
    temperature: float | None = None
    reasoning_effort: str | None = None
    token_limit_field: str = "max_tokens"
    refused: set[str] = field(default_factory=set)
    """Parameters that this model has refused, and that are no longer sent."""

    def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        return self.endpoint.transport.map(self._complete, requests)

    def parameters(self, seed: int) -> dict[str, Any]:
        """What is really sent beside the messages."""
        limit = self.token_limit_field
        wanted = {
            _TOKEN_LIMITS[limit] if limit in self.refused else limit: self.max_output_tokens,
            "temperature": self.temperature,
            "reasoning_effort": self.reasoning_effort,
            "seed": seed % 2**31,
        }
        return {
            name: value for name, value in wanted.items() if value is not None and name not in self.refused
        }

    async def _complete(self, request: ChatRequest) -> Completion:
        body = {"model": self.model, "messages": [asdict(message) for message in request.messages]}
        while True:
            parameters = self.parameters(request.seed)
            try:
                return await self.endpoint.call("/chat/completions", body | parameters, _parse)
            except Rejected as error:
                blamed = _blamed(error, list(parameters))
                # Without any limit on its output, a call could overrun the budget.
                if blamed is None or _TOKEN_LIMITS.get(blamed) in self.refused:
                    raise
                self.refused.add(blamed)


def _blamed(error: Rejected, sent: list[str]) -> str | None:
    """The parameter that a server does not support. A value that is too large is the user's to mend."""
    message = str(error).lower()
    unsupported = re.search(r"support|unknown|unrecogni[sz]ed|not (?:permitted|allowed)|deprecated", message)
    if error.status not in (400, 422) or not unsupported or re.search("too large|at most|exceed", message):
        return None
    if error.parameter in sent:
        return error.parameter
    return next((name for name in sent if re.search(rf"\b{name}\b", message)), None)


def _parse(reply: Any) -> Completion:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    if choice.get("finish_reason") == "error":
        raise ValueError("generation failed")
    content = choice["message"].get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return Completion(
        text=storable(content),
        finished=choice.get("finish_reason") not in ("length", "content_filter"),
        input_tokens=int(usage.get("prompt_tokens") or 0),
        output_tokens=int(usage.get("completion_tokens") or 0),
    )
