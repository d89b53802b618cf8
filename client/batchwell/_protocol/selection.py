"""Which samples a request covers, in what order, and which step of them."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, model_validator

from batchwell._protocol.parameters import CommaList, Parameters

MAX_POSITIONS = 512

Count = Annotated[int, Field(ge=0, lt=2**32)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**32)]


class MayChangeOnResume:
    """Marks a field that says how an order is walked, not which. A state does not compare it."""


class Selection(Parameters):
    """The samples of an epoch, their order, and one rank's share of one step."""

    split: str = "train"
    """A split of the dataset, or holdout."""
    holdout: Count = 0
    """This many samples leave train and form holdout, whatever the seed."""
    classes: CommaList[Count] | None = None
    """Keep only these class ids."""
    limit: PositiveCount | None = None
    """Keep the first N, in stored order, after holdout and classes."""
    shuffle: bool | None = None
    """Permute anew for each seed and epoch. The default is true for train."""
    augment: bool | None = None
    """Apply flip, pad_crop and translate. The default is true for train."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    """The key of all randomness."""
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
    step: Annotated[Count, MayChangeOnResume()] = 0
    """The batch to take, counted from offset."""
    drop_last: Annotated[bool, MayChangeOnResume()] = False
    """Drop the final step unless it is full on every rank."""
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
        return self

    def resolved(self) -> "Selection":
        """Fill in `shuffle` and `augment`, whose defaults depend on the split."""
        unset = [name for name in ("shuffle", "augment") if getattr(self, name) is None]
        return self.model_copy(update=dict.fromkeys(unset, self.split == "train"))

    def identity(self) -> dict[str, Any]:
        """Return the changed fields that decide which sample an epoch and an offset name."""
        exempt = self.marked(MayChangeOnResume)
        return {name: value for name, value in self.changed().items() if name not in exempt}

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size

    def count_steps(self, samples: int) -> int:
        """Return how many steps remain after `offset`. It is the same on every rank."""
        full, tail = divmod(max(0, samples - self.offset), self.global_batch_size)
        return full + (tail > 0 and not self.drop_last)

    def share(self, step: int, samples: int) -> range:
        """Return the places in the epoch's order that this rank takes in a step."""
        start = self.offset + step * self.global_batch_size
        stop = min(start + self.global_batch_size, samples)
        return range(start + self.rank, stop, self.world_size)
