"""What the service says about a dataset."""

from typing import Any, Literal

from pydantic import BaseModel


class Progress(BaseModel):
    """Bytes done of a dataset that is being prepared."""

    done: int
    total: int | None


class DatasetInfo(BaseModel):
    """A dataset as the service knows it. Until it is ready, most fields are empty."""

    name: str
    state: Literal["ready", "absent", "preparing", "failed"]
    image_shape: tuple[int, int, int] | None = None
    class_names: list[str] = []
    splits: dict[str, int] = {}
    fingerprint: str | None = None
    provenance: dict[str, Any] = {}
    progress: Progress | None = None
    detail: str | None = None


class Stats(BaseModel):
    """Statistics of each channel, over pixels scaled to [0,1]."""

    mean: list[float]
    std: list[float]
    image_std: list[float]
