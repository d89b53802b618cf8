"""Which rank this is. It is looked up on use, since loaders are often made before the group."""

import sys
from typing import NamedTuple

from batchwell._protocol.selection import Selection
from batchwell.errors import InvalidInput


class Sharding(NamedTuple):
    """The rank and world size that a user gave, with None where `torch.distributed` decides."""

    rank: int | None
    world_size: int | None
    distributed: bool

    def apply(self, selection: Selection) -> Selection:
        asked_to_share = self.distributed or (self.world_size or 1) > 1
        rank, world_size = _group() if asked_to_share else (0, 1)
        if self.world_size is not None and self.world_size != world_size:
            if self.rank is None and min(self.world_size, world_size) > 1:
                raise InvalidInput(
                    f"world_size={self.world_size} is not the process group's {world_size}: "
                    "give rank too"
                )
            rank, world_size = 0, self.world_size
        share = {"rank": rank if self.rank is None else self.rank, "world_size": world_size}
        return Selection(**{**selection.changed(), **share})


def _group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")  # a numpy trainer never imports torch
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
