"""Every setting. A flag wins over the `BATCHWELL_*` variable of the same name."""

import os
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from batchwell.errors import InvalidInput, explain
from batchwell_service.sources.download import Downloader
from batchwell_service.sources.library import Library
from batchwell_service.store.store import Store

MIB = 1 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BATCHWELL_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("batchwell"))
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    threads: PositiveInt = min(os.cpu_count() or 1, 16)
    cache_bytes: int = Field(default=1024 * MIB, ge=0)
    gpu_cache_bytes: int | None = Field(default=None, ge=0)

    offline: bool = False
    mirrors: str = ""
    download_timeout: PositiveFloat = 30
    prepare_wait: NonNegativeFloat = 3

    max_response_bytes: PositiveInt = 256 * MIB
    max_body_bytes: PositiveInt = 256 * MIB
    max_side: PositiveInt = 1024
    max_grid_pixels: PositiveInt = 64_000_000

    @field_validator("home")
    @classmethod
    def _expand(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @classmethod
    def from_flags(cls, **flags: Any) -> "Settings":
        """Read the settings. A flag that is None was not given."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise InvalidInput(f"bad setting: {explain(error)}") from None

    def library(self) -> Library:
        mirrors = self.mirrors.replace(",", " ").split()
        return Library(Store(self.home), Downloader(self.offline, mirrors, self.download_timeout))
