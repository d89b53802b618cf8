"""Which rank this is. It is looked up on use, since loaders are often made before the group."""

import os
import sys
import warnings
from dataclasses import dataclass

from batchwell._protocol.selection import Selection
from batchwell.errors import InvalidInput


@dataclass
class Sharding:
    """The rank and world size that a user gave, with None where `torch.distributed` decides."""

    rank: int | None
    world_size: int | None
    distributed: bool
    _warned: bool = False

    def warn_if_jax_is_not_sharded(self) -> None:
        wants_shares = self.distributed if self.world_size is None else self.world_size > 1
        if self._warned or self.rank is not None or not wants_shares or process_group()[1] > 1:
            return
        if (processes := _count_jax_processes()) > 1:
            self._warned = True
            warnings.warn(
                f"JAX has {processes} processes, and each will get the same batches. Give "
                "rank=jax.process_index() and world_size=jax.process_count(), or distributed=False",
                stacklevel=3,
            )

    def apply(self, selection: Selection) -> Selection:
        asked_to_share = self.distributed or (self.world_size or 1) > 1
        rank, world_size = process_group() if asked_to_share else (0, 1)
        if self.world_size is not None and self.world_size != world_size:
            if self.rank is None and min(self.world_size, world_size) > 1:
                raise InvalidInput(
                    f"world_size={self.world_size} is not the process group's {world_size}: "
                    "give rank too"
                )
            rank, world_size = 0, self.world_size
        share = {"rank": rank if self.rank is None else self.rank, "world_size": world_size}
        return Selection(**{**selection.changed(), **share})


def rank_of_process(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Return those given, or the process group's, or without a group those that torchrun sets."""
    launched = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    from_launcher = rank is None and process_group()[1] == 1 and all(map(str.isdecimal, launched))
    if from_launcher and world_size in (None, int(launched[1])):
        rank, world_size = map(int, launched)
    if rank is None and (world_size or 1) > process_group()[1]:
        raise InvalidInput(f"world_size={world_size}: there is no such group, so give rank too")
    share = Sharding(rank, world_size, distributed=True).apply(Selection())
    return share.rank, share.world_size


def process_group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")  # a numpy trainer never imports torch
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _count_jax_processes() -> int:
    """Asking JAX starts it, after which it can no longer join other processes."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    distributed = sys.modules.get("jax.distributed")
    started = getattr(bridge, "backends_are_initialized", bool)()
    joined = getattr(distributed, "is_initialized", bool)()
    return sys.modules["jax"].process_count() if started or joined else 1
