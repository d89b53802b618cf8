"""What the service says about a request, before any batch of it is sent."""

from typing import Literal

from pydantic import BaseModel

from batchwell._core.keys import EpochKey
from batchwell._core.protocol.selection import Selection
from batchwell._core.recipe import Recipe

Wire = Literal["values", "pixels", "ragged"]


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
    samples: int  # in an epoch
    steps: int | None  # None if it is endless
    image_shape: tuple[int, int, int] | None  # None with wire=ragged
    class_names: list[str]
    tables: Tables | None
    selected: int  # how many samples weighted draws are made from
    class_count: int | None  # with one_hot: the width of a label, to be sent back
    replaced_seconds_ago: int | None = None  # if this version has just superseded another
    random_ops: bool
    erased_values: list[list[float]]  # for each erasing operation, one for each channel
    finish_version: int = 1  # for readers of wire=pixels: it would change with the values' bits
    noise_key: tuple[int, int, int] | None  # Philox's two key words, and the split id

    def with_seed(self, seed: int) -> "Plan":
        """Return what the service would have said for another seed."""
        update: dict[str, object] = {"selection": self.selection.model_copy(update={"seed": seed})}
        if self.noise_key:
            key = EpochKey.of(seed, 0, "").for_view(self.selection.view)
            update["noise_key"] = key.seed_low, key.seed_high, self.noise_key[2]
        return self.model_copy(update=update)

    @property
    def is_random(self) -> bool:
        """Whether a sample changes from one epoch to the next."""
        return self.random_ops or self.recipe.is_random(bool(self.selection.augment))
