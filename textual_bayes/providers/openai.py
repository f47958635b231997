"""The OpenAI chat completions API, and those that imitate it: Azure, Gemini, OpenRouter, Ollama, vLLM."""

from dataclasses import asdict, dataclass
from typing import Any

from textual_bayes.chat import ChatRequest, Completion
from textual_bayes.providers.hosted import HostedChat, reported_model
from textual_bayes.text import storable

_OTHER_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


@dataclass
class OpenAIChat(HostedChat):
    token_limit_field: str = "max_tokens"
    path: str = "/chat/completions"

    def _parameters(self, seed: int) -> dict[str, Any]:
        limit = self.token_limit_field
        return {
            _OTHER_LIMIT[limit] if limit in self.refused else limit: self.max_output_tokens,
            "temperature": self.temperature,
            "reasoning_effort": self.reasoning_effort,
            "seed": seed % 2**31,
        }

    def _can_do_without(self, parameter: str) -> bool:
        return parameter != _OTHER_LIMIT[self.token_limit_field]

    async def _call(self, request: ChatRequest, parameters: dict[str, Any]) -> Completion:
        body = {
            "model": self.model,
            "messages": [asdict(message) for message in request.messages],
            **parameters,
        }
        return await self.endpoint.call(self.path, body, _parse, tokens=self._expected_tokens(request))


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
        model=reported_model(reply),
    )
