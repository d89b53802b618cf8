"""One pass of the user's sampler, and what it takes to run that pass again.

A sampler may be any code. So a state has the generators as the sampler found them, and how many
batches were given. A resumed pass runs the sampler from there, and skips that many.
"""

import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import xxhash

from batchwell._dataloader.notices import log
from batchwell._planning.transforms.generators import Generators
from batchwell.errors import StateMismatch

_VERSION = 1


@dataclass
class Progress:
    """How a pass began, and how far it has come."""

    seed: int = 0  # torch's base seed
    passes: int = 0  # with persistent workers, its number under that seed, from 1
    generators: list[Any] = field(default_factory=list)  # at `iter(sampler)`, and at its `next`
    samplers: list[Any] = field(default_factory=list)  # the states of those that have one
    first: list[int] = field(default_factory=list)  # the rank, and the hash of its first batch
    given: int = 0
    finished: bool = False
    is_open: bool = False  # whether its iterator is alive

    def as_state(self) -> dict[str, Any]:
        return {"batchwell_dataloader": _VERSION, **_plain(vars(self) | {"is_open": False})}

    @classmethod
    def from_state(cls, state: Any) -> "Progress":
        if not isinstance(state, Mapping) or state.get("batchwell_dataloader") != _VERSION:
            raise StateMismatch("this is not what batchwell.DataLoader's state_dict() gave")
        return cls(**{name: _unplain(state[name]) for name in vars(cls())})


class Order:
    """Stands for a loader's sampler of batches in one pass. `saved` is a pass to go on with."""

    def __init__(self, loader: Any, sampler: Any, saved: Progress | None, must_fit: bool) -> None:
        self._sampler, self.saved, self._must_fit = sampler, saved, must_fit
        self._generators = Generators([loader.generator, sampler], passing_over=[loader.dataset])
        inner = sampler, loader.sampler, getattr(sampler, "sampler", None)
        self._samplers: list[Any] = list({id(each): each for each in inner}.values())
        self._stateful = [each for each in self._samplers if hasattr(each, "load_state_dict")]
        self.progress = Progress(**vars(saved)) if saved else Progress()
        self.place = 0  # how many samples were skipped

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        if self.saved:
            return self._resumed(self.saved)
        return self._afresh()

    def _afresh(self) -> Iterator[Any]:
        self.progress.samplers = [each.state_dict() for each in self._stateful]
        self.progress.generators = [self._generators.states()]
        return self._recorded(iter(self._sampler))

    def between_passes(self, progress: Progress) -> Progress:
        """Return what the next pass starts from."""
        states = [each.state_dict() for each in self._stateful]
        own = [self._generators.states()]
        return Progress(progress.seed, progress.passes, own, states, finished=True)

    def restore(self, saved: Progress, moment: int = 0) -> None:
        """Call it where the global generators are kept."""
        try:
            self._generators.restore(saved.generators[moment])
            if not moment:
                for each, state in zip(self._stateful, saved.samplers, strict=True):
                    each.load_state_dict(state)
        except (ValueError, TypeError, RuntimeError):
            raise StateMismatch(
                "the state is of a loader with another sampler or generator: make this one alike"
            ) from None

    @property
    def epoch(self) -> int:
        """What keys the pass's draws. Ranks with one seed differ by their samplers or samples."""
        progress = self.progress
        facts = progress.seed, progress.passes, progress.first[1:]
        return xxhash.xxh32_intdigest(repr(facts).encode())

    def _recorded(self, batches: Iterator[Any]) -> Iterator[Any]:
        self.progress.generators.append(self._generators.states())
        for batch in islice(batches, 1):
            self.progress.first = self._identity(batch)
            yield batch
        yield from batches

    def _resumed(self, saved: Progress) -> Iterator[Any]:
        try:
            batches = self._after(saved)
        except StateMismatch as mismatch:
            if self._must_fit:
                raise
            # Lightning loads a state unasked, and with torch's class it would go on.
            log.warning("the loader starts its pass from the beginning, since %s", mismatch)
            self.progress.given = self.place = 0
            batches = self._afresh()
        yield from batches

    def _after(self, saved: Progress) -> Iterator[Any]:
        with Generators(()).kept():
            self.restore(saved)
            batches = iter(self._sampler)
            self.restore(saved, 1)
            first = list(islice(batches, 1))
            self.progress.first = self._identity(first[0]) if first else []
            batches, skipped = chain(first, batches), 0
            for batch in islice(batches, saved.given):
                self.place += len(batch) if hasattr(batch, "__len__") else 1
                skipped += 1
        ours, theirs = self.progress.first, saved.first
        if skipped < saved.given or (theirs and ours[:1] == theirs[:1] and ours != theirs):
            raise StateMismatch(
                "the sampler does not give the order that the state was saved in: resume with the "
                "same data, batch size and number of ranks, and call set_epoch first. A sampler "
                "that changes itself in each pass needs a state_dict and a load_state_dict"
            )
        return batches

    def _identity(self, batch: Any) -> list[int]:
        """The hash has the sampler's rank, since tensor-parallel processes share their batches."""
        shares = [getattr(each, "rank", None) for each in self._samplers]
        listed: Any = None
        with suppress(TypeError):
            listed = list(map(operator.index, batch))
        facts = listed, [each for each in shares if isinstance(each, int)]
        return [_rank(), xxhash.xxh32_intdigest(repr(facts).encode())]


def _rank() -> int:
    group = torch.distributed
    return int(group.get_rank()) if group.is_available() and group.is_initialized() else 0


def _plain(value: Any) -> Any:
    """`torch.load` takes no numpy arrays by default."""
    if isinstance(value, np.ndarray):
        return {"numpy": value.dtype.str, "values": value.tolist()}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _unplain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):  # `map_location` may have moved it
        return value.cpu()
    if isinstance(value, dict):
        if value.keys() == {"numpy", "values"}:
            return np.array(value["values"], value["numpy"])
        return {key: _unplain(each) for key, each in value.items()}
    return type(value)(map(_unplain, value)) if type(value) in (list, tuple) else value
