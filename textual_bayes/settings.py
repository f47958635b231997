"""The operator's settings: environment variables, over the TOML file that `TEXTUAL_BAYES_CONFIG` names."""

import os
import tomllib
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

from textual_bayes.errors import ConfigurationError
from textual_bayes.validation import StrictModel, describe_faults

PREFIX = "TEXTUAL_BAYES_"


def _check_key(key: SecretStr) -> SecretStr:
    value = key.get_secret_value().strip()
    if not (value and value.isascii() and value.isprintable()):
        raise ValueError("a key must be printable ASCII")
    return SecretStr(value)


def _split_commas(value: Any) -> Any:
    return [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value


ApiKey = Annotated[SecretStr, AfterValidator(_check_key)]
ApiKeys = Annotated[list[ApiKey], NoDecode, BeforeValidator(_split_commas)]
Seconds = Annotated[float, Field(gt=0)]


class Provider(StrictModel):
    """A server that speaks the OpenAI chat API."""

    base_url: HttpUrl
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    timeout_seconds: Seconds = 300
    concurrency: Annotated[int, Field(ge=1)] = 64


class Price(StrictModel):
    """US dollars for a million tokens."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]


class Settings(BaseSettings):
    """`docs/settings.md` describes each."""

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

    api_keys: ApiKeys = []
    predict_keys: ApiKeys = []
    surrogate_api_key: ApiKey | None = None

    lease_seconds: Seconds = 30
    slice_seconds: Seconds = 5
    outage_seconds: Seconds = 600
    retry_attempts: Annotated[int, Field(ge=1)] = 5
    retry_seconds: Seconds = 0.5

    providers: dict[str, Provider] = {}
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
    def database(self) -> str:
        return reveal(self.database_url) or f"sqlite:///{self.home / 'textual-bayes.db'}"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        raise ConfigurationError(f"bad setting: {describe_faults(error.errors())}") from None
    except SettingsError as error:
        raise ConfigurationError(f"bad setting: {error}") from None


def reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def key_from_environment(name: str) -> str | None:
    if not os.environ.get(name, "").strip():
        return None
    try:
        return _check_key(SecretStr(os.environ[name])).get_secret_value()
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None


def _read_config() -> dict[str, Any]:
    path = os.environ.get(f"{PREFIX}CONFIG")
    if not path:
        return {}
    try:
        config = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"cannot read {PREFIX}CONFIG ({path}): {error}") from error
    return {name.lower(): value for name, value in config.items()}
