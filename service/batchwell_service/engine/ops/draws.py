"""What operations draw for a batch: a list of calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell_service.engine.ops.shapes import Shapes, image_bytes
from batchwell_service.engine.scheduler import take_turns

# It has the name and the arguments of a function of torchvision.transforms.functional, but takes
# `Images` first, and an array where torchvision takes a number that differs between samples.
Function = Callable[..., None]


class Call(NamedTuple):
    """One function, applied to some of a batch's samples."""

    function: Function
    rows: NDArray  # ascending
    new_shapes: NDArray
    arguments: dict[str, Any]  # an array has an entry for each row; anything else is for all
    for_masks: Mapping[str, Any] = {}  # its operation's `fill` and `interpolation` for those

    def part(self, which: Any) -> "Call":
        arguments = {
            name: value[which] if isinstance(value, np.ndarray) else value
            for name, value in self.arguments.items()
        }
        return Call(
            self.function, self.rows[which], self.new_shapes[which], arguments, self.for_masks
        )


@dataclass
class Draws:
    """All that is to be done to a batch. Operations add to it through `Samples`."""

    key: EpochKey
    counters: NDArray  # what keys each sample's randomness
    shapes: NDArray  # each sample's shape after the calls so far
    made_bytes: NDArray  # and the size of the largest image that they make of it
    windows: NDArray  # (N,4): top, bottom, left and right of what they read of the stored image
    # By column, once the calls have run: the levels to finish, or None if they are in the frames.
    made: dict[str, NDArray | None] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    # (N,4) boxes of top, left, height and width, or (N,6) with a key for noise. Some are empty.
    erasures: list[NDArray] = field(default_factory=list)

    @classmethod
    def of_nothing(cls, key: EpochKey, counters: NDArray, shapes: NDArray) -> "Draws":
        nothing_made, whole = (
            np.zeros(len(counters), np.int64),
            np.zeros((len(shapes), 4), np.int64),
        )
        whole[:, 1::2] = shapes[:, 1:]
        return cls(key, counters, np.array(shapes, order="C"), nothing_made, whole)


class Samples(NamedTuple):
    """The samples of a batch that an operation is drawn for."""

    draws: Draws
    rows: NDArray
    for_masks: Mapping[str, Any] = {}

    @property
    def shapes(self) -> Shapes:
        return Shapes(self.draws.shapes.take(self.rows, 0))

    def where(self, chosen: NDArray) -> "Samples":
        return Samples(self.draws, self.rows[chosen], self.for_masks)

    def will_read_only(self, top: NDArray, left: NDArray, height: Any, width: Any) -> None:
        """Say that the next call reads only these boxes, so that a first one loads no more."""
        first = self.draws.made_bytes[self.rows] == 0
        self.draws.windows[self.rows[first]] = np.stack((top, top + height, left, left + width), 1)[
            first
        ]

    def call(
        self,
        function: Function,
        *,
        when: NDArray | None = None,
        becomes: Shapes | None = None,
        **arguments: Any,
    ) -> None:
        """Record a call for these samples, or those `when` is true for, and their new shapes."""
        take_turns()
        draws = self.draws
        call = Call(function, self.rows, (becomes or self.shapes).table, arguments, self.for_masks)
        if when is not None:
            call = call.part(when.nonzero()[0])
        if not len(call.rows):
            return
        draws.calls.append(call)
        if becomes is not None:
            draws.shapes[call.rows] = call.new_shapes
        draws.made_bytes[call.rows] = np.maximum(
            draws.made_bytes[call.rows], image_bytes(call.new_shapes)
        )
