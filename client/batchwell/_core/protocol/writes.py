"""What a writer and the service say to each other. Every request may be repeated."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from batchwell._core.numbered.provenance import Provenance
from batchwell._core.protocol.buckets import MadeInBuckets
from batchwell._core.protocol.descriptions import DatasetInfo
from batchwell._core.protocol.placement import Placement
from batchwell.errors import InvalidInput

MAX_ROWS = 100_000_000  # in a split

Name = Annotated[str, Field(max_length=64)]
Count = Annotated[int, Field(ge=0, le=MAX_ROWS)]


class Call(BaseModel):
    """One process's call of `create`, or with a fingerprint of `add_columns`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    id: str = Field(pattern="^[0-9a-f]{32}$")  # random
    replace: bool = False
    key: str | None = Field(default=None, max_length=2048)
    counts: dict[Name, Count | None] = Field(min_length=1, max_length=64)  # None is not yet known
    settings: dict[Name, Annotated[str, Field(max_length=1 << 16)]] = Field({}, max_length=128)
    fingerprint: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    columns: list[Name] = Field(default=[], max_length=256)  # that are to be added
    inputs: dict[Name, dict[Name, Name]] = {}  # for each split, the hashes of what they are made of
    variants: dict[
        Name, Annotated[list[Count], Field(min_length=1)]
    ] = {}  # of the inputs, likewise
    in_buckets: dict[Name, dict[Name, MadeInBuckets]] = {}  # by split and column
    placements: dict[Name, dict[Name, Placement]] = {}  # likewise
    rank: int = Field(default=0, ge=0, lt=1 << 16)
    world_size: int = Field(default=1, ge=1, le=1 << 16)

    @property
    def adds_columns(self) -> bool:
        return self.fingerprint is not None

    def provenance(self) -> Provenance:
        settings = {**self.settings, "splits": self.counts, "inputs": self.inputs}
        return Provenance(settings, self.fingerprint, self.key)


class Commit(BaseModel):
    """A call that has sent all its rows."""

    call: Call
    counts: dict[Name, Count] = Field(max_length=64)
    class_names: dict[Name, list[Annotated[str, Field(max_length=1024)]]] = {}  # by column
    notes: list[Annotated[str, Field(max_length=1024)]] = Field(default=[], max_length=512)
    waits_for_ranks: bool = False  # for those of its run that have yet to begin


class Receipt(BaseModel):
    """How far a write has come."""

    stored: dict[str, int] = {}  # how many rows each split has
    which: dict[str, str] = {}  # at the beginning: a bit for each row, in base64
    # The rows were not taken, since another call's came first. The writer must make those again.
    must_recheck: bool = False
    dataset: DatasetInfo | None = None  # once the write is finished


class ColumnSpec(BaseModel):
    """What a column's rows are. An array's shape is that of a row, with any variants first."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["image", "mask", "class", "array", "text"]
    dtype: Name = ""
    shape: tuple[Annotated[int, Field(ge=0, lt=1 << 31)], ...] = Field(default=(), max_length=16)
    variants: bool = False
    from_views: bool = False

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}" if self.kind == "array" else self.kind


def check_alike(splits: Mapping[str, Mapping[str, ColumnSpec]]) -> None:
    """A column has one meaning in all splits, though its shape may differ."""
    seen: dict[str, tuple[str, ColumnSpec]] = {}
    for split, specs in splits.items():
        for name, spec in specs.items():
            other, first = seen.setdefault(name, (split, spec))
            if (first.kind, first.dtype) != (spec.kind, spec.dtype):
                raise InvalidInput(
                    f"the column {name} is {first} in {other}, and {spec} in {split}: "
                    "make them alike"
                )


class About(BaseModel):
    """The description at the head of a part."""

    split: Name
    specs: dict[Name, ColumnSpec] = Field(min_length=1, max_length=256)
    call: Call | None = None
    has_rechecked: bool = False
    # These two are the service's own.
    placed: dict[Name, int] = {}  # the checksums of arrays that lie elsewhere
    most_pixels: int = 0  # of any file


Rows = Any  # a sequence with a value for each number. parts.py says what a value is
