"""Hosted providers and their prices, as the operator describes them."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, HttpUrl

from textual_bayes.validation import StrictModel

Positive = Annotated[float, Field(gt=0)]
Dollars = Annotated[float, Field(ge=0)]


class Provider(StrictModel):
    base_url: HttpUrl
    api: Literal["openai", "anthropic", "azure"] = "openai"
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    api_version: str | None = None
    """For Azure's routes that name a deployment."""
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    timeout_seconds: Positive = 300
    concurrency: Annotated[int, Field(ge=1)] | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    daily_usd: Dollars | None = None


class Price(StrictModel):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


@dataclass(frozen=True)
class BuiltIn:
    """A provider that exists once its usual environment variables are set."""

    key_env: str
    url_env: str
    default_url: str | None = None

    @property
    def needs(self) -> str:
        return self.key_env if self.default_url else f"{self.url_env} and {self.key_env}"

    @property
    def url(self) -> str | None:
        return os.environ.get(self.url_env) or (self.default_url if os.environ.get(self.key_env) else None)


BUILT_IN = {
    "openai": BuiltIn("OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": BuiltIn("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "azure": BuiltIn("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
}


def with_built_ins(configured: Any) -> Any:
    """A table for a built-in provider need only hold what it changes, such as a rate limit."""
    if not isinstance(configured, dict):
        return configured
    providers = dict(configured)
    for name, built_in in BUILT_IN.items():
        own = configured.get(name, {})
        if not isinstance(own, dict):
            continue
        if built_in.url or "base_url" in own:
            usual = {
                "api": name,
                "api_key_env": built_in.key_env,
                "token_limit_field": "max_completion_tokens",
            }
            providers[name] = usual | {"base_url": built_in.url} | own
        else:
            providers.pop(name, None)
    return providers
