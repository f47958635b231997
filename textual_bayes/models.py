"""The models that the operator has made available. A request names one, and never carries a URL or a key."""

import importlib.util
import os
import threading
from collections import defaultdict
from contextlib import ExitStack

from textual_bayes.chat import ChatModel
from textual_bayes.errors import ConfigurationError, InvalidInput
from textual_bayes.providers.endpoint import Endpoint
from textual_bayes.providers.openai import OpenAIChat
from textual_bayes.providers.transport import Transport
from textual_bayes.schemas.options import Budget, ModelRoles, ModelSpec
from textual_bayes.settings import PREFIX, Price, Provider, Settings, key_from_environment, reveal
from textual_bayes.surrogate.client import SurrogateClient
from textual_bayes.surrogate.interface import Surrogate
from textual_bayes.validation import parse

HOSTED_OUTPUT_TOKENS = 4096
"""The default limit. Hidden reasoning counts against it."""
SURROGATE_TIMEOUT_SECONDS = 900


class Models:
    """One for each process, as it owns the connections and the embedded model."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._providers = _built_in_providers() | settings.providers
        self._transport = Transport()
        self._endpoints: dict[str, Endpoint] = {}
        self._refused: defaultdict[str, set[str]] = defaultdict(set)
        self._surrogate: Surrogate | None = None
        self._loading = threading.Lock()
        self._owned = ExitStack()
        self._owned.callback(self._transport.close)

    def surrogate(self) -> Surrogate:
        """The first call loads the embedded model, unless the surrogate is a service."""
        with self._loading:
            if self._surrogate is None:
                self._surrogate = self._connect() if self._settings.surrogate_url else self.load_engine()
            return self._surrogate

    def load_engine(self) -> Surrogate:
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise ConfigurationError(
                "the embedded model needs torch and transformers: install the 'local' extra "
                f"(pip install '.[local]'), or set {PREFIX}SURROGATE_URL"
            )
        from textual_bayes.surrogate.embedded.loading import load_engine

        settings = self._settings
        engine = load_engine(settings.surrogate_model, settings.surrogate_device, settings.surrogate_dtype)
        self._owned.callback(engine.close)
        return engine

    def hosted(self, model: ModelSpec) -> ChatModel:
        provider, _, name = model.name.partition("/")
        if fault := self._fault(model):
            raise ConfigurationError(fault)
        return OpenAIChat(
            self._endpoint(provider),
            name,
            model.max_output_tokens or HOSTED_OUTPUT_TOKENS,
            model.temperature,
            model.reasoning_effort,
            self._providers[provider].token_limit_field,
            self._refused[model.name],
        )

    def price(self, model: ModelSpec) -> Price | None:
        return self._settings.prices.get(model.name)

    def check(self, roles: ModelRoles, budget: Budget) -> None:
        """Refuse what can be known to fail without calling a model."""
        for role, model in roles.by_role().items():
            if model.is_local:
                continue
            if fault := self._fault(model):
                raise InvalidInput(f"models.{role}: {fault}")
            if budget.max_usd is not None and self.price(model) is None:
                raise InvalidInput(f"budget.max_usd: {model.name!r} has no price in the settings")

    def close(self) -> None:
        """Calls in flight end with `Interrupted`."""
        self._owned.close()

    def _fault(self, model: ModelSpec) -> str | None:
        provider, _, name = model.name.partition("/")
        if provider in self._providers and name:
            return None
        if provider == "openai" and name:
            return f"{model.name!r} needs OPENAI_API_KEY (or OPENAI_BASE_URL) to be set on the server"
        known = ", ".join(sorted({"openai", *self._providers}))
        return f"unknown model {model.name!r}: use 'local', or PROVIDER/MODEL (the providers are {known})"

    def _endpoint(self, name: str) -> Endpoint:
        if name not in self._endpoints:
            provider = self._providers[name]
            key = key_from_environment(provider.api_key_env) if provider.api_key_env else None
            endpoint = self._open(
                f"the provider {name!r}",
                str(provider.base_url),
                key,
                provider.timeout_seconds,
                provider.concurrency,
            )
            self._endpoints.setdefault(name, endpoint)
        return self._endpoints[name]

    def _connect(self) -> Surrogate:
        url, key = str(self._settings.surrogate_url), reveal(self._settings.surrogate_api_key)
        return SurrogateClient(self._open("the surrogate service", url, key, SURROGATE_TIMEOUT_SECONDS, 32))

    def _open(self, label: str, url: str, key: str | None, timeout: float, concurrency: int) -> Endpoint:
        attempts, backoff = self._settings.retry_attempts, self._settings.retry_seconds
        return Endpoint(label, url, self._transport, key, timeout, attempts, backoff, concurrency)


def _built_in_providers() -> dict[str, Provider]:
    base_url = os.environ.get("OPENAI_BASE_URL")
    if not base_url and not os.environ.get("OPENAI_API_KEY"):
        return {}
    openai = {
        "base_url": base_url or "https://api.openai.com/v1",
        "api_key_env": "OPENAI_API_KEY",
        "token_limit_field": "max_completion_tokens",
    }
    try:
        return {"openai": parse(Provider, openai)}
    except InvalidInput as error:
        raise ConfigurationError(f"OPENAI_BASE_URL: {error}") from None
