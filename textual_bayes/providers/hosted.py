"""What all hosted chat APIs share: one call a reply, and learning which parameters a model refuses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from textual_bayes.chat import ChatRequest, Completion
from textual_bayes.errors import ModelError
from textual_bayes.providers.endpoint import Endpoint
from textual_bayes.providers.faults import Rejected
from textual_bayes.text import storable
from textual_bayes.usage import BYTES_A_TOKEN

_UNSUPPORTED = re.compile(r"support|unknown|unrecogni[sz]ed|not (?:permitted|allowed)|deprecated")
_TOO_LARGE = re.compile("too large|at most|exceed")


@dataclass
class HostedChat:
    """A `ChatModel`. It sends no optional field that was not asked for, and never `n`."""

    endpoint: Endpoint
    model: str
    max_output_tokens: int
    temperature: float | None = None
    reasoning_effort: str | None = None
    refused: set[str] = field(default_factory=set)
    """What this model has refused, and is no longer sent. All jobs share it."""

    def complete(self, requests: Sequence[ChatRequest]) -> list[Completion | ModelError]:
        return self.endpoint.transport.map(self._complete, requests)

    def _parameters(self, seed: int) -> dict[str, Any]:
        """What we would like to send beside the messages. None stands for a field that is left out."""
        raise NotImplementedError

    def _can_do_without(self, parameter: str) -> bool:
        """A limit on the output must always be sent, or a call could overrun the budget."""
        raise NotImplementedError

    async def _call(self, request: ChatRequest, parameters: dict[str, Any]) -> Completion:
        raise NotImplementedError

    def _expected_tokens(self, request: ChatRequest) -> int:
        """As providers count a request against a rate limit, before they have answered it."""
        size = sum(len(message.content.encode()) for message in request.messages)
        return size // BYTES_A_TOKEN + self.max_output_tokens

    async def _complete(self, request: ChatRequest) -> Completion:
        while True:
            wanted = self._parameters(request.seed).items()
            parameters = {
                name: value
                for name, value in wanted
                if value is not None and _refusal(name, value) not in self.refused
            }
            try:
                completion = await self._call(request, parameters)
            except Rejected as error:
                blamed = _blamed(error, list(parameters))
                if blamed is None or not self._can_do_without(blamed):
                    raise
                self.refused.add(_refusal(blamed, parameters[blamed]))
            else:
                parameters.pop("seed", None)
                return replace(completion, parameters=parameters)


def reported_model(reply: Any) -> str | None:
    name = reply.get("model")
    return storable(name[:200]) if isinstance(name, str) and name else None


def _refusal(name: str, value: Any) -> str:
    """A job's own choice may be refused for its value alone, which must not cost other jobs theirs."""
    return name if name == "seed" or name.endswith("tokens") else f"{name}={value}"


def _blamed(error: Rejected, sent: list[str]) -> str | None:
    """The parameter that a server does not support. A value that is too large is the user's to mend."""
    message = str(error).lower()
    if error.status not in (400, 422) or _TOO_LARGE.search(message):
        return None
    if error.parameter in sent:
        return error.parameter
    named = [(found.start(), name) for name in sent if (found := re.search(rf"\b{name}\b", message))]
    return min(named)[1] if named and _UNSUPPORTED.search(message) else None
