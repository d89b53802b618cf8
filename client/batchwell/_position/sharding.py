"""Which rank this is. It is looked up on use, since loaders are often made before the group."""

import os
import sys
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from batchwell._core.protocol.selection import Selection
from batchwell.errors import InvalidInput


class Ranks(NamedTuple):
    """This process's place among those of a job, and what told it so."""

    rank: int
    world_size: int
    told_by: Literal["torch", "JAX", "variables"] | None


def find_ranks() -> Ranks:
    """Ask torch's group, then JAX, and then read RANK and WORLD_SIZE."""
    if distributed := torch_group():
        return Ranks(distributed.get_rank(), distributed.get_world_size(), "torch")
    if (jax := _running_jax()) and jax.process_count() > 1:
        return Ranks(jax.process_index(), jax.process_count(), "JAX")
    rank, world_size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    if rank.isdecimal() and world_size.isdecimal() and int(world_size) > 1:
        return Ranks(int(rank), int(world_size), "variables")
    return Ranks(0, 1, None)


@dataclass(frozen=True)
class Sharding:
    """What a user gave, with None for what they left out."""

    rank: int | None
    world_size: int | None
    distributed: bool | None
    by_default: bool

    @property
    def shares(self) -> bool:
        """Whether several ranks would share the loader out."""
        if self.world_size is not None:
            return self.world_size > 1
        return self.by_default if self.distributed is None else self.distributed

    def expected(self, selection: Selection) -> Selection:
        """Shard a selection as a pass is likely to. The group may be yet to come."""
        return self._applied(selection, self._found())

    def certain(self, selection: Selection) -> Selection:
        """Shard a selection for a pass, or raise if the rank is in doubt."""
        found = self._found()
        if self.rank is None and found.world_size > 1 and not found.told_by:
            raise InvalidInput(
                f"world_size={self.world_size}: there is no such group, so give rank too"
            )
        if found.told_by == "variables" and self.world_size is None and self.distributed is None:
            raise InvalidInput(
                f"RANK and WORLD_SIZE say that this is rank {found.rank} of {found.world_size}, "
                "but there is no process group, and they may be left over from one. Start the "
                "group first, or give distributed=True for this rank's share, or "
                "distributed=False for every sample"
            )
        return self._applied(selection, found)

    def _found(self) -> Ranks:
        found = find_ranks() if self.shares else Ranks(0, 1, None)
        if self.world_size in (None, found.world_size):
            return found
        assert self.world_size is not None
        in_group = found.told_by in ("torch", "JAX")
        if self.rank is None and in_group and min(self.world_size, found.world_size) > 1:
            raise InvalidInput(
                f"world_size={self.world_size} is not the process group's {found.world_size}: "
                "give rank too"
            )
        return Ranks(0, self.world_size, None)

    def _applied(self, selection: Selection, found: Ranks) -> Selection:
        rank = found.rank if self.rank is None else self.rank
        return Selection(**{**selection.changed(), "rank": rank, "world_size": found.world_size})


def rank_of_process(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Return the rank and world size that a loader with distributed=True would have."""
    share = Sharding(rank, world_size, distributed=True, by_default=True).certain(Selection())
    return share.rank, share.world_size


def torch_group() -> Any:
    """Return `torch.distributed` if it has a group. A numpy trainer never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    running = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if running else None


def _running_jax() -> Any:
    """Asking JAX starts it, after which it can no longer join other processes."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    distributed = sys.modules.get("jax.distributed")
    started = getattr(bridge, "backends_are_initialized", bool)()
    joined = getattr(distributed, "is_initialized", bool)()
    return sys.modules["jax"] if started or joined else None
