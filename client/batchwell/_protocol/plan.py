"""What the service says about a request, before any batch of it is sent."""

from typing import Literal

from pydantic import BaseModel

from batchwell._protocol.selection import Selection
from batchwell.recipe import Recipe

Wire = Literal["values", "pixels"]


class Tables(BaseModel):
    """A recipe without noise, as the value and the log-det of each channel's 256 levels."""

    values: list[list[float]]
    log_det: list[list[float]]


class Plan(BaseModel):
    """A request with everything resolved."""

    dataset: str
    fingerprint: str
    recipe: Recipe
    selection: Selection
    samples: int
    steps: int
    image_shape: tuple[int, int, int]
    class_names: list[str]
    tables: Tables | None
