"""Every setting. A flag wins over the `BATCHWELL_*` variable. docs/operating.md explains each."""

from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from batchwell._core.cores import usable_cores
from batchwell._core.messages import explain
from batchwell.errors import InvalidInput
from batchwell_service.catalogue.download import Downloader
from batchwell_service.catalogue.library import Library
from batchwell_service.ingest.files.addresses import split_addresses
from batchwell_service.store.store import Store

MIB = 1 << 20


class Settings(BaseSettings):
    """The settings of one service or command."""

    model_config = SettingsConfigDict(
        env_prefix="BATCHWELL_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("batchwell"))
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    threads: PositiveInt = Field(default_factory=lambda: min(usable_cores(), 16))
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    token: SecretStr | None = None
    write_token: SecretStr | None = None
    tokens: Path | None = None
    no_auth: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None

    offline: bool = False
    mirrors: str = Field(default="", repr=False)
    download_timeout: PositiveFloat = 30
    prepare_wait: NonNegativeFloat = 3

    cache_bytes: NonNegativeInt = 1024 * MIB
    gpu_cache_bytes: NonNegativeInt | None = None
    max_response_bytes: PositiveInt = 256 * MIB
    max_stream_bytes: PositiveInt = 256 * MIB
    max_body_bytes: PositiveInt = 256 * MIB
    max_in_flight_bytes: PositiveInt = 2048 * MIB
    max_side: PositiveInt = 2048
    max_grid_pixels: PositiveInt = 64_000_000

    budget_wait: NonNegativeFloat = 0.5
    stall_timeout: PositiveFloat = 30
    drain_timeout: NonNegativeFloat = 10
    max_connection_age: PositiveInt = 60

    @field_validator("home")
    @classmethod
    def _expand(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any) -> Any:
        """Kubernetes sets BATCHWELL_PORT=tcp://... beside a Service that is named batchwell."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("token", "write_token")
    @classmethod
    def _trim(cls, token: SecretStr | None) -> SecretStr | None:
        """A token that was read from a file ends in a newline, which no header can hold."""
        return token and SecretStr(token.get_secret_value().strip())

    @classmethod
    def from_flags(cls, **flags: Any) -> "Settings":
        """Read the settings. A flag that is None was not given."""
        try:
            settings = cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise InvalidInput(f"bad setting: {explain(error)}") from None
        for name in ("token", "write_token"):  # apart, since pydantic's errors hold the value
            secret = getattr(settings, name)
            token = "unset" if secret is None else secret.get_secret_value()
            if not (token and token.isascii() and token.isprintable()):
                raise InvalidInput(f"bad setting: BATCHWELL_{name.upper()} must be printable ASCII")
        return settings

    @property
    def needs_token(self) -> bool:
        return bool(self.token or self.tokens)

    def require_access_choice(self, why: str) -> None:
        if not (self.needs_token or self.no_auth):
            raise InvalidInput(
                f"{why}: set BATCHWELL_TOKEN, or let anyone in with --no-auth (BATCHWELL_NO_AUTH=1)"
            )

    def library(self) -> Library:
        mirrors = split_addresses(self.mirrors)
        return Library(Store(self.home), Downloader(self.offline, mirrors, self.download_timeout))
