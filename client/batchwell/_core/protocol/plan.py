"""What the service says about a request, before any batch of it is sent."""

from collections.abc import Mapping
from typing import Literal

import xxhash
from pydantic import BaseModel

from batchwell._core.keys import EpochKey
from batchwell._core.protocol.placement import Geometry
from batchwell._core.protocol.schedule import Schedule, schedule_of
from batchwell._core.protocol.selection import Selection
from batchwell._core.recipe import Recipe
from batchwell._core.schema import OF_EACH_VIEW, Kind

Wire = Literal["values", "pixels", "ragged", "files"]
NoiseFor = Literal["pixel", "channel"]  # what has a normal value of its own in an erased box
ErasedValue = list[float] | NoiseFor  # a list has a number for each channel


class Tables(BaseModel):
    """A recipe without noise, as the value and the log-det of each channel's 256 levels."""

    values: list[list[float]]
    log_det: list[list[float]]


class LocalFile(BaseModel):
    """Where a column of arrays lies on the service's machine."""

    path: str
    start: int  # of its first value
    stamp: str  # which `stamp_of` gives for as long as the file is unchanged


def stamp_of(inode: int, size: int, written_at: int, changed_at: int) -> str:
    return xxhash.xxh3_64_hexdigest(f"{inode} {size} {written_at} {changed_at}".encode())


class Plan(BaseModel):
    """A request with everything resolved."""

    dataset: str
    fingerprint: str
    columns: dict[str, Kind]  # in the order in which they were asked for
    hashes: dict[str, str]  # of what it serves that the fingerprint does not cover
    recipe: Recipe
    selection: Selection
    samples: int  # in an epoch
    steps: int | None  # None if it is endless
    image_shape: tuple[int, int, int] | None = None  # None if they are ragged, files or not served
    bucket_sizes: list[int] = []  # how many of an epoch's samples each bucket has
    # For each column that follows the bucket, a value's shape in each that has samples. The other
    # shapes in a plan are then those of one of the buckets.
    bucket_shapes: dict[str, list[tuple[int, ...] | None]] = {}
    geometries: list[Geometry] = []  # of its images, or else of each variant of its arrays
    aligned: list[str] = []  # the arrays whose places follow the images'
    sides_of: str | None = None  # the column whose proportions choose the bucket
    class_names: list[str]
    tables: Tables | None = None
    selected: int  # how many samples weighted draws are made from
    class_count: int | None = None  # with one_hot: the width of a label, to be sent back
    replaced_seconds_ago: int | None = None  # if this version has just superseded another
    random_ops: bool = False
    erased_values: list[ErasedValue] = []  # for each of a sample's boxes
    local_files: dict[str, LocalFile] = {}  # by column, for the owner of a service without tokens
    finish_version: int = 1  # for readers of wire=pixels: it would change with the values' bits
    noise_key: tuple[int, int, int] | None = None  # Philox's two key words, and the split id

    def schedule(self, selection: Selection) -> Schedule:
        return schedule_of(selection, self.bucket_sizes or [self.samples])

    def with_seed(self, seed: int) -> "Plan":
        """Return what the service would have said for another seed."""
        update: dict[str, object] = {"selection": self.selection.model_copy(update={"seed": seed})}
        if self.noise_key:
            key = EpochKey.of(seed, 0, "").for_view(self.selection.view)
            update["noise_key"] = key.seed_low, key.seed_high, self.noise_key[2]
        return self.model_copy(update=update)

    @property
    def is_random(self) -> bool:
        """Whether an image changes from one epoch to the next."""
        return self.random_ops or self.recipe.is_random(bool(self.selection.augment))

    @property
    def erases_with_noise(self) -> bool:
        return any(isinstance(each, str) for each in self.erased_values)

    @property
    def draws_variants(self) -> bool:
        drawn = self.selection.augment and self.selection.variant is None
        return bool(drawn) and any(kind.variants > 1 for kind in self.columns.values())

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, each in self.columns.items() if each.kind in kinds]

    @property
    def paired(self) -> list[str]:
        """The columns that get one draw, and that a transform is called with."""
        return self.of_kind("image", "mask")

    @property
    def of_each_view(self) -> list[str]:
        return [name for name in self.columns if name in OF_EACH_VIEW or name in self.paired]

    def pins(self) -> dict[str, str]:
        """Return the parameters that keep later requests to the same data."""
        hashes = {"hashes": spell_hashes(self.hashes)} if self.hashes else {}
        return {"fingerprint": self.fingerprint, **hashes}


def spell_hashes(hashes: Mapping[str, str]) -> str:
    return ",".join(f"{column}:{digest}" for column, digest in hashes.items())
