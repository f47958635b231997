"""The operator's providers, by name."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from textual_bayes.common.telemetry import expect_calls
from textual_bayes.models.faults import ModelGone, Rejected, with_remedy
from textual_bayes.models.http import Endpoint, Gate, Transport
from textual_bayes.models.providers import ANTHROPIC_VERSION, AnthropicChat, OpenAIChat, ProviderChat
from textual_bayes.models.rate_limits import BookTurn, RateLimiter
from textual_bayes.settings import BUILT_IN, Provider, Settings, key_from_environment

JOB_CALLS = 64
PREDICTION_CALLS = 4096
"""The default limits on calls in flight to a provider. A caller waits for a prediction, so those get more."""

_KEY_HEADERS = {"openai": "Authorization", "anthropic": "x-api-key", "azure": "api-key"}
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")  # Azure's `gpt-35-turbo` is not version 35.
_FIRST_WITH_BREAKPOINTS = (5, 6)
_ROUTES = {
    "openai": re.compile(r"/chat/completions/?$"),
    "anthropic": re.compile(r"/v1(/messages)?/?$"),
    "azure": re.compile(r"/openai/(v1|deployments|responses)([/?].*)?$"),
}
"""The ends of URLs that hosts hand out, which `_path` would add a second time."""


class ProviderRegistry:
    def __init__(self, settings: Settings, transport: Transport, book: BookTurn | None) -> None:
        self.providers = settings.providers
        self._transport = transport
        self._book = book
        self._endpoints: dict[tuple[str, bool], Endpoint] = {}
        self._refused: defaultdict[str, set[str]] = defaultdict(set)
        self._accepted: defaultdict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()
        self.gates = {name: Gate(_label(name), settings.predictions_at_once) for name in self.providers}
        for name in self.providers:
            expect_calls(_label(name))

    def fault(self, name: str) -> str | None:
        """Returns why `PROVIDER/MODEL` cannot be called, or None if it can."""
        provider, _, model = name.partition("/")
        if provider in self.providers and model:
            return None
        if provider in BUILT_IN and model:
            return f"{name!r} needs {BUILT_IN[provider].needs} to be set on the server"
        known = ", ".join(sorted({*BUILT_IN, *self.providers}))
        return f"unknown model {name!r}: use 'local', or PROVIDER/MODEL (the providers are {known})"

    def chat(
        self,
        name: str,
        max_output_tokens: int,
        temperature: float | None,
        effort: str | None,
        urgent: bool = False,
    ) -> ProviderChat:
        provider_name, _, model = name.partition("/")
        provider = self.providers[provider_name]
        self._refused[name].update(provider.unsupported.get("*", ()), provider.unsupported.get(model, ()))
        common = (
            self._endpoint(provider_name, urgent),
            model,
            max_output_tokens,
            temperature,
            effort,
            self._refused[name],
        )
        options: dict[str, Any] = {
            "accepted": self._accepted[name],
            "marks_cache": _takes_cache_marks(provider_name, provider, model),
            "finish_reasons": provider.finish_reasons,
            "hedges": provider.hedge,
        }
        if provider.api == "anthropic":
            return AnthropicChat(*common, **options)
        path = _path(provider, "chat/completions", model)
        return OpenAIChat(*common, provider.token_limit_field, path, **options)

    async def ping(self, name: str) -> None:
        """Lists the provider's models, which checks its address and key and costs nothing."""
        await self._get(name, "models", lambda reply: [])

    async def look_up(self, name: str) -> bool:
        """Says whether a provider confirms `PROVIDER/MODEL`, and raises if it lacks it. It costs nothing."""
        provider, _, model = name.partition("/")
        if self.providers[provider].api == "azure":  # It lists base models, and jobs name deployments.
            return False
        try:
            listed = await self._get(provider, "models", _listed_models)
        except Rejected as error:
            if error.status not in (404, 405):
                raise
            return False
        # Ollama adds a default tag, and OpenRouter takes a routing hint after a colon.
        if not listed or {model, f"{model}:latest", model.rpartition(":")[0]}.intersection(listed):
            return bool(listed)
        try:  # A list may be one page of several, and leaves out aliases.
            await self._get(provider, f"models/{_segment(model)}", lambda reply: [])
        except Rejected as error:
            raise ModelGone(
                with_remedy(f"{_label(provider)} does not list it", model), error.status
            ) from None
        return True

    async def _get(self, name: str, route: str, parse: Callable[[Any], list[str]]) -> list[str]:
        return await self._endpoint(name).call_once(_path(self.providers[name], route), None, parse)

    def _endpoint(self, name: str, urgent: bool = False) -> Endpoint:
        """Returns the provider's endpoint. Urgent calls have their own, so jobs cannot take their slots."""
        with self._lock:
            if (name, urgent) not in self._endpoints:
                self._endpoints[name, urgent] = self._open(name, self.providers[name], urgent)
            return self._endpoints[name, urgent]

    def _open(self, name: str, provider: Provider, urgent: bool) -> Endpoint:
        limits = provider.rate_limits
        return Endpoint(
            _label(name),
            _ROUTES[provider.api].sub("", str(provider.base_url)),
            self._transport,
            key_from_environment(provider.api_key_env) if provider.api_key_env else None,
            timeout=provider.timeout_seconds,
            concurrency=provider.concurrency or (PREDICTION_CALLS if urgent else JOB_CALLS),
            key_header=_KEY_HEADERS[provider.api],
            headers={"anthropic-version": ANTHROPIC_VERSION} if provider.api == "anthropic" else {},
            rate_limiter=RateLimiter(name, self._book, *limits, urgent, self.gates[name].note_backlog)
            if self._book and any(limits)
            else None,
            gate=self.gates[name],
        )


def _label(name: str) -> str:
    return f"the provider {name!r}"


def _listed_models(reply: Any) -> list[str]:
    """Returns the names in a list of models, or none if the list does not say which names work."""
    try:
        # llama.cpp answers to any name, and Gemini lists each with a prefix that calls may leave out.
        names = [each["id"] for each in reply["data"] if each.get("owned_by") != "llamacpp"]
        return names + [name.removeprefix("models/") for name in names]
    except (LookupError, TypeError, AttributeError):
        return []


def _segment(model: str) -> str:
    # A request names the model, so it must not be able to climb out of its path.
    return quote(model, safe="") if model.strip(".") else "-"


def _takes_cache_marks(name: str, provider: Provider, model: str) -> bool:
    """Says whether a model has marks for its cache. Servers that only imitate OpenAI's API have none."""
    if provider.cache_marks is not None:
        return provider.cache_marks
    if provider.api == "anthropic":
        return True
    is_openai = name == "openai" or provider.api == "azure" or provider.base_url.host == "api.openai.com"
    version = _GPT_VERSION.match(model) if is_openai else None
    return version is not None and (int(version[1]), int(version[2] or 0)) >= _FIRST_WITH_BREAKPOINTS


def _path(provider: Provider, route: str, model: str | None = None) -> str:
    if provider.api == "anthropic":
        return f"/v1/{route}"
    if provider.api == "openai":
        return f"/{route}"
    if provider.api_version is None:
        return f"/openai/v1/{route}"
    deployment = f"deployments/{_segment(model)}/" if model else ""
    return f"/openai/{deployment}{route}?{urlencode({'api-version': provider.api_version})}"
