"""The operator's settings, from the environment and an optional TOML file."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from textual_bayes.common.validation import StrictModel, describe_faults
from textual_bayes.errors import ConfigurationError

PREFIX = "TEXTUAL_BAYES_"
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
KEYLESS = "default"
"""The name that spending and requests are counted under on a server without keys."""

Positive = Annotated[float, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0)]
OptionalParameter = Literal["temperature", "seed", "logprobs", "reasoning_effort", "output_config"]
Dollars = Annotated[float, Field(ge=0)]


def _check_key(key: SecretStr) -> SecretStr:
    value = key.get_secret_value().strip()
    if not (value and value.isascii() and value.isprintable()):
        raise ValueError("a key must be printable ASCII")
    return SecretStr(value)


def _split_commas(value: Any) -> Any:
    return [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value


ApiKey = Annotated[SecretStr, AfterValidator(_check_key)]
ApiKeys = Annotated[list[ApiKey], NoDecode, BeforeValidator(_split_commas)]


class NamedKey(StrictModel):
    """A named key is a bearer key that logs and spending records know only by its name."""

    key: ApiKey
    predict_only: bool = False
    daily_usd: Dollars | None = None


class Provider(StrictModel):
    base_url: HttpUrl
    api: Literal["openai", "anthropic", "azure"] = "openai"
    api_key_env: str | None = None
    """The environment variable that holds the provider's key."""
    api_version: str | None = None
    """The API version for those Azure routes that name a deployment."""
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    timeout_seconds: Positive = 300
    concurrency: Annotated[int, Field(ge=1)] | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    input_tokens_per_minute: Positive | None = None
    output_tokens_per_minute: Positive | None = None
    daily_usd: Dollars | None = None
    cache_marks: bool | None = None
    """Whether to mark shared text for the provider's cache. If unset, the API and the model's name decide."""
    finish_reasons: tuple[str, ...] = ()
    """The further reasons with which this server ends a whole reply. An empty one stands for none at all."""
    unsupported: dict[str, tuple[OptionalParameter, ...]] = Field(default_factory=dict)
    """The parameters that are never sent, by model, or under `*` for all of the provider's models."""
    hedge: bool = True
    """Whether a prediction sends a call again when it takes far longer than usual."""

    @property
    def rate_limits(self) -> tuple[float | None, float | None, float | None, float | None]:
        """Returns the limits for a minute on requests, on all tokens, on input and on output."""
        tokens = (self.tokens_per_minute, self.input_tokens_per_minute, self.output_tokens_per_minute)
        return (self.requests_per_minute, *tokens)


class Price(StrictModel):
    """A price is in US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    """If it is unset, cached input costs as much as any other."""
    cache_write: Dollars | None = None
    """If it is unset, it is 1.25 times `input`, which is what both OpenAI and Anthropic charge."""

    def of(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, written_tokens: int = 0
    ) -> float:
        """Returns the cost in dollars. `input_tokens` includes the cache's reads and writes."""
        read = self.input if self.cache_read is None else self.cache_read
        write = 1.25 * self.input if self.cache_write is None else self.cache_write
        uncached = (input_tokens - cached_tokens - written_tokens) * self.input
        return (uncached + cached_tokens * read + written_tokens * write + output_tokens * self.output) / 1e6


@dataclass(frozen=True)
class BuiltIn:
    """A built-in provider is available as soon as its usual environment variables are set."""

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
    """Returns the configured providers laid over the built-in ones, so a table need only hold changes."""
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


class Settings(BaseSettings):
    """These are all the operator's settings, which `docs/settings.md` describes."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, hide_input_in_errors=True)

    home: Annotated[Path, AfterValidator(Path.expanduser)] = Field(
        default_factory=lambda: platformdirs.user_data_path("textual-bayes")
    )
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None

    surrogate_url: HttpUrl | None = None
    surrogate_model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    surrogate_device: str = "auto"
    surrogate_dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    vllm_url: HttpUrl | None = None
    vllm_api_key: ApiKey | None = None

    embedding_model: str = EMBEDDING_MODEL

    api_keys: ApiKeys = []
    predict_keys: ApiKeys = []
    keys: dict[str, NamedKey] = {}
    daily_usd: Dollars | None = None
    surrogate_api_key: ApiKey | None = None
    requests_per_minute: Annotated[int, Field(ge=1)] = 12_000

    predict_seconds: Seconds | None = None
    predictions_at_once: Annotated[int, Field(ge=1)] = 500
    renamed_models: dict[str, str] = {}

    store_predictions: bool = True
    prediction_days: Annotated[float, Field(gt=0, le=36_500)] = 30

    lease_seconds: Seconds = 30
    slice_seconds: Seconds = 5
    outage_seconds: Seconds = 600
    retry_attempts: Annotated[int, Field(ge=1)] = 5
    retry_seconds: Seconds = 0.5
    shutdown_seconds: Annotated[float, Field(ge=0)] = 20
    log_format: Literal["auto", "json", "text"] = "auto"

    providers: Annotated[dict[str, Provider], BeforeValidator(with_built_ins)] = {}
    prices: dict[str, Price] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, InitSettingsSource(settings_cls, _read_config())

    @property
    def all_keys(self) -> dict[str, NamedKey]:
        """Returns all keys by name, those with full access first. A listed key is named by its position."""
        listed = {
            f"{kind}-{place}": NamedKey(key=key, predict_only=kind == "predict")
            for kind, keys in (("api", self.api_keys), ("predict", self.predict_keys))
            for place, key in enumerate(keys, start=1)
        }
        return dict(sorted((listed | self.keys).items(), key=lambda named: named[1].predict_only))

    def daily_cap(self, key_name: str) -> float | None:
        key = self.all_keys.get(key_name)
        return self.daily_usd if key is None or key.daily_usd is None else key.daily_usd

    @property
    def database(self) -> str:
        return reveal(self.database_url) or f"sqlite:///{self.home / 'textual-bayes.db'}"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        raise ConfigurationError(f"bad setting: {describe_faults(error.errors())}") from None
    except SettingsError as error:
        raise ConfigurationError(f"bad setting: {error}") from None


def _read_config() -> dict[str, Any]:
    path = os.environ.get(f"{PREFIX}CONFIG")
    if not path:
        return {}
    try:
        config = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"cannot read {PREFIX}CONFIG ({path}): {error}") from error
    return {name.lower(): value for name, value in config.items()}


def reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def key_from_environment(name: str) -> str | None:
    if not os.environ.get(name, "").strip():
        return None
    try:
        return _check_key(SecretStr(os.environ[name])).get_secret_value()
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None
