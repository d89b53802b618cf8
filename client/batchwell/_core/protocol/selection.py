"""Which samples a request covers, in what order, and which step of them."""

import itertools
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from batchwell._core.parameters import CommaList, Parameters
from batchwell._core.protocol.buckets import Buckets

MAX_POSITIONS = 512
_ALSO_FOR_TRAINING = ("unlabeled", "unlabelled", "extra")
_FILTERS = ("holdout", "classes", "per_class", "limit")
MEMBER_FIELDS = ("split", *_FILTERS, "subset_seed", "indices_hash")  # which, in no order

Count = Annotated[int, Field(ge=0, lt=2**32)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**32)]
Offset = Annotated[int, Field(gt=-(2**48), lt=2**48)]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def _id_if_digits(value: Any) -> Any:
    return (
        int(value)
        if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,10}\s*", value)
        else value
    )


ClassIdOrName = Annotated[Count | str, BeforeValidator(_id_if_digits)]

_EXCLUSIONS = (
    *itertools.product(["indices_hash"], _FILTERS),
    ("weights", "weights_hash"),
    *itertools.combinations(["endless", "drop_last", "pad_last"], 2),
    *itertools.product(
        ["positions", "order_hash"], ["weights", "weights_hash", "endless", "pad_last"]
    ),
    ("order_hash", "positions"),
    ("order_hash", "buckets"),
)


class MayChangeOnResume:
    """Marks a field that says how an order is walked, not which. A state does not compare it."""


class Selection(Parameters):
    """The samples of an epoch, their order, and one rank's share of one step."""

    split: str = "train"
    """A split of the dataset, or holdout."""
    holdout: Count = 0
    """This many samples leave train and form holdout, whatever the seed."""
    classes: CommaList[ClassIdOrName] | None = None
    """Keep only these classes, by id or by name. Digits are always ids."""
    per_class: PositiveCount | None = None
    """Keep this many samples of each class, whatever the seed."""
    subset_seed: int = Field(default=0, ge=0, lt=2**64)
    """Chooses which samples per_class keeps."""
    limit: PositiveCount | None = None
    """Keep the first N, in stored order, after holdout, classes and per_class."""
    indices_hash: Hash | None = None
    """Names a list of stored indices that was posted, to take in place of those."""
    weights: Literal["balanced"] | None = None
    """Draw with replacement, and each class equally often."""
    weights_hash: Hash | None = None
    """Names a list that was posted, with a weight for each selected sample to be drawn by."""
    epoch_size: PositiveCount | None = None
    """With weights, the draws of an epoch. The default is the number of selected samples."""
    order_hash: Hash | None = None
    """Names a list that was posted: the positions that the epoch has from offset to its end."""
    repeats: PositiveCount = 1
    """Give each sample this many times in a row, augmented anew. The epoch keeps its length."""
    buckets: Buckets | None = None
    """HEIGHTxWIDTH of each. An image is resized and cropped to the nearest in its proportions."""
    center_crop: bool = False
    """Crop to a bucket in the centre, also with augment."""
    endless: bool = False
    """Lay the epochs end to end, so that every step exists and is full."""
    shuffle: bool | None = None
    """Permute anew for each seed and epoch. The default is true for a training split."""
    augment: bool | None = None
    """Apply flip, pad_crop and translate, and draw variants. By default, on a training split."""
    variant: Count | None = None
    """Serve this variant of each column that has several, in place of a drawn one or the first."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    """The key of all randomness."""
    view: Count = 0
    """Each view has its own augmentation and noise, for the same samples in the same order."""
    epoch: Annotated[Count, MayChangeOnResume()] = 0
    """Each epoch has its own order, augmentation and noise."""
    batch_size: Annotated[PositiveCount, MayChangeOnResume()] = 128
    """Samples for each rank."""
    rank: Annotated[Count, MayChangeOnResume()] = 0
    """Which share of each step to take."""
    world_size: Annotated[PositiveCount, MayChangeOnResume()] = 1
    """How many ranks share each step."""
    offset: Annotated[Count, MayChangeOnResume()] = 0
    """Samples of the epoch that all ranks together have already consumed."""
    bucket_offsets: Annotated[CommaList[Offset] | None, MayChangeOnResume()] = None
    """With buckets, how much of offset is of each."""
    step: Annotated[Count, MayChangeOnResume()] = 0
    """The batch to take, counted from offset."""
    drop_last: Annotated[bool, MayChangeOnResume()] = False
    """Drop the final step unless it is full on every rank."""
    pad_last: Annotated[bool, MayChangeOnResume()] = False
    """Fill the final step to batch_size on every rank, with samples whose mask is false."""
    positions: Annotated[CommaList[Count] | None, MayChangeOnResume()] = None
    """In place of a step: up to 512 positions of the unshuffled selection."""

    if TYPE_CHECKING:

        def __init__(self, /, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check_together(self) -> "Selection":
        if self.rank >= self.world_size:
            raise ValueError(f"rank={self.rank} must be less than world_size={self.world_size}")
        if self.positions and len(self.positions) > MAX_POSITIONS:
            raise ValueError(
                f"positions has {len(self.positions)} entries: give at most {MAX_POSITIONS}"
            )
        for name in ("step", "offset"):
            if self.positions and getattr(self, name):
                raise ValueError(
                    f"positions and {name}={getattr(self, name)} exclude each other: give only one"
                )
        self._check_exclusions()
        return self

    def _check_exclusions(self) -> None:
        for pair in _EXCLUSIONS:
            if all(getattr(self, name) for name in pair):
                first, second = (name.removesuffix("_hash") for name in pair)
                raise ValueError(f"{first} and {second} exclude each other: give only one")
        if self.subset_seed and not self.per_class:
            raise ValueError("subset_seed chooses the samples of per_class: give per_class too")
        for name in ("center_crop", "bucket_offsets"):
            if getattr(self, name) and not self.buckets:
                raise ValueError(f"{name} is for buckets: give those too, or leave it out")
        if (self.positions or self.order_hash) and self.repeats > 1:
            listed = "positions" if self.positions else "order"
            raise ValueError(f"{listed} and repeats exclude each other: give only one")
        if self.epoch_size and not self.weighted:
            raise ValueError("epoch_size counts weighted draws: give weights too, or use limit")
        if self.weighted and self.shuffle is False:
            raise ValueError("weights draw at random, and exclude shuffle=false: give only one")

    @property
    def weighted(self) -> bool:
        return bool(self.weights or self.weights_hash)

    @property
    def stored_split(self) -> str:
        return "train" if self.split == "holdout" and self.holdout else self.split

    @property
    def is_training(self) -> bool:
        """Whether the split is one to train on, which decides several defaults."""
        name = self.split.lower()
        return name.startswith("train") or name in _ALSO_FOR_TRAINING

    def resolved(self) -> "Selection":
        """Fill in `shuffle` and `augment`, whose defaults depend on the split."""
        unset = [name for name in ("shuffle", "augment") if getattr(self, name) is None]
        defaults = dict.fromkeys(unset, self.is_training)
        return self.model_copy(update={**defaults, "shuffle": True} if self.weighted else defaults)

    def identity(self) -> dict[str, Any]:
        """Return the changed fields that decide which sample an epoch and an offset name."""
        exempt = self.marked(MayChangeOnResume)
        return {name: value for name, value in self.changed().items() if name not in exempt}

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size
