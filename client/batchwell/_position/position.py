"""Where a loader is."""

from typing import NamedTuple


class Position(NamedTuple):
    """A place in training, which means the same at any batch size and world size."""

    epoch: int
    offset: int  # samples that all ranks together have consumed

    def wrapped(self, samples: int) -> "Position":
        """Return the same place of an endless stream, within its own epoch."""
        epochs, offset = divmod(self.offset, samples)
        return Position(self.epoch + epochs, offset)
