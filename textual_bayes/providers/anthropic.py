"""The Anthropic Messages API."""

from dataclasses import asdict
from typing import Any

from textual_bayes.chat import ChatRequest, Completion
from textual_bayes.providers.hosted import HostedChat, reported_model
from textual_bayes.text import storable

VERSION = "2026-10-21"
VERSION_WITH_TEMPERATURE = "2023-06-01"
"""The current version refuses `temperature` on every model."""

_INPUT_COUNTERS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicChat(HostedChat):
    def _parameters(self, seed: int) -> dict[str, Any]:
        return {
            "max_tokens": self.max_output_tokens,
            "temperature": self.temperature,
            "output_config": self.reasoning_effort and {"effort": self.reasoning_effort},
        }

    def _can_do_without(self, parameter: str) -> bool:
        return parameter != "max_tokens"

    async def _call(self, request: ChatRequest, parameters: dict[str, Any]) -> Completion:
        turns = [asdict(message) for message in request.messages if message.role != "system"]
        body = {"model": self.model, "messages": turns, **parameters}
        if system := "\n\n".join(message.content for message in request.messages if message.role == "system"):
            body["system"] = system
        headers = {"anthropic-version": VERSION_WITH_TEMPERATURE} if "temperature" in parameters else {}
        return await self.endpoint.call("/v1/messages", body, _parse, headers, self._expected_tokens(request))


def _parse(reply: Any) -> Completion:
    usage = reply.get("usage") or {}
    return Completion(
        text=storable("".join(block["text"] for block in reply["content"] if block["type"] == "text")),
        finished=reply["stop_reason"] in ("end_turn", "stop_sequence"),
        input_tokens=sum(int(usage.get(counter) or 0) for counter in _INPUT_COUNTERS),
        output_tokens=int(usage.get("output_tokens") or 0),
        model=reported_model(reply),
    )
