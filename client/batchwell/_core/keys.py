"""How a sample's random words are numbered.

Philox's key is the seed. Its counter is (block, stored index, epoch, purpose << 24 | split id).
Every seed that users have published depends on this file: its results never change.
"""

import hashlib
from typing import NamedTuple

ORDER, HOLDOUT, SHIFT, FLIP, UNIFORM, GAUSSIAN, OPERATION, WEIGHTED, VARIANT = range(9)
LOCAL = 9  # seeds the generators of a transform's local steps
SUBSET = 11

REACH_BITS = 16  # the reach of a shift is a fixed-point number of pixels
MAX_NORMAL = 5.7682  # sqrt(-2 ln 2^-24), rounded up: no Gaussian value is larger


class EpochKey(NamedTuple):
    """The part of the key and counter that all samples of an epoch share."""

    seed_low: int
    seed_high: int
    epoch: int
    split_id: int

    @classmethod
    def of(cls, seed: int, epoch: int, split: str) -> "EpochKey":
        split_id = int.from_bytes(hashlib.sha256(split.encode()).digest()[:3], "big")
        return cls(seed & 0xFFFFFFFF, seed >> 32, epoch, split_id)

    def for_operation(self, name: str, use: int) -> "EpochKey":
        """Return the key of one use of one kind of operation, which no other use shares."""
        return self._derived(f"{name} {use}")

    def for_variants(self, draw: str) -> "EpochKey":
        """Return the key of the columns that were written together under this name."""
        return self._derived(f"variant {draw}")

    def for_bucket(self, bucket: int) -> "EpochKey":
        return self._derived(f"bucket {bucket}")

    def for_view(self, view: int) -> "EpochKey":
        return self._derived(f"view {view}") if view else self

    def _derived(self, purpose: str) -> "EpochKey":
        text = f"{self.seed_high << 32 | self.seed_low} {purpose}"
        seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")
        return self._replace(seed_low=seed & 0xFFFFFFFF, seed_high=seed >> 32)


def shift_reach(pad_crop: int, translate: float, side: int) -> int:
    """Both shifts are round(U(-r, r)): with r = p + 1/2 that is uniform over -p..p."""
    return round((pad_crop + 0.5 if pad_crop else translate * side) * (1 << REACH_BITS))
