"""What every operation is, and the distributions that they draw from."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.protocol.plan import NoiseFor
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.kernels import random_numbers
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.shapes import Shapes

MAX_PIXELS = 100_000_000
_MAX_SHAPES = 1 << 14  # each choice may double the shapes that have to be checked

Erased = tuple[float, ...] | NoiseFor  # one number, or one for each channel


class TooManyShapes(TooLarge):
    """A list cannot be checked, through no fault of any one image."""


class Operation(BaseModel):
    """One step of a list. Its fields are torchvision's arguments, in torchvision's order."""

    model_config = ConfigDict(allow_inf_nan=False, validate_default=True, extra="forbid")

    example: ClassVar[str]  # arguments that show it well on a small image, and use its kernels
    after_example: ClassVar[str] = ""  # what brings its results to one shape, if they differ
    random: ClassVar[bool] = True
    crops: ClassVar[bool] = False  # with one call of crop, resized_crop or center_crop
    erases: ClassVar[bool] = False  # if so, it adds an erasure for each of its `erased_values`

    _use: int = 0  # how many operations of this kind come before it in the text

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def varies(self) -> bool:
        """Whether, with these arguments, two draws may treat an image differently."""
        return self.random and getattr(self, "p", None) not in (0, 1)

    @property
    def moves(self) -> bool:
        """Whether it, and not one inside it, may move a pixel."""
        return ".geometry." in type(self).__module__

    @property
    def erased_values(self) -> list[Erased]:
        """What it writes into each of the boxes that it draws for a sample."""
        return []

    @property
    def for_masks(self) -> dict[str, Any]:
        """What its calls give a mask in place of an image's fill and filter."""
        fill, filter = (getattr(self, f"mask_{name}", None) for name in ("fill", "interpolation"))
        if fill is None:  # as in v2, one number fills masks too
            levels = set(getattr(self, "fill", (0,)))
            fill = levels.pop() if len(levels) == 1 else None
        return {"fill": fill, "interpolation": filter or "nearest"}

    def apply(self, samples: Samples) -> None:
        self.draw(samples._replace(for_masks=self.for_masks))

    def draw(self, samples: Samples) -> None:
        """Record the calls that these samples get. Released draws never change."""
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        """Return the shapes that images of these may end in, or raise `ValueError` for one."""
        return shapes

    def output_channels(self, channels: int) -> int:
        return channels

    def shapes_on_the_way(self, shapes: Shapes) -> list[Shapes]:
        """Return the shapes of any images that are made between the input and the output."""
        return []

    def trace(self, shapes: Shapes) -> list[Shapes]:
        """Return every shape that is made from these, with the outputs last."""
        try:
            traced = [*self.shapes_on_the_way(shapes), self.output_shapes(shapes)]
        except ValueError as error:
            raise InvalidInput(f"ops: {self.name}: {error}") from None
        for each in traced:
            if (pixels := each.height * each.width.astype(float)).max() > MAX_PIXELS:
                raise TooLarge(
                    f"ops: {self.name} makes an image of {each.describe(pixels.argmax())}, past "
                    f"the limit of {MAX_PIXELS:,} pixels: give it smaller numbers"
                )
        return traced

    def walk(self) -> Iterator["Operation"]:
        """Yield this operation and those inside it, in the order of the text."""
        yield self
        for inner in getattr(self, "transforms", ()):
            yield from inner.walk()

    def key(self, samples: Samples) -> keys.EpochKey:
        return samples.draws.key.for_operation(self.name, self._use)

    def uniforms(self, samples: Samples, count: int) -> NDArray:
        """Return `count` rows of numbers in [0,1), with one for each sample. Call it once."""
        return random_numbers.uniforms(
            self.key(samples), samples.draws.counters[samples.rows], count
        )

    def happens(self, samples: Samples, probability: float) -> NDArray:
        """Return true for this share of the samples. It takes the place of `uniforms`."""
        chosen: NDArray = self.uniforms(samples, 1)[0] < probability
        return chosen


def between(uniforms: NDArray, low: Any, high: Any) -> NDArray:
    """Return numbers from low to high. As in torch they are float32, also where low is high."""
    numbers: NDArray = (low + uniforms * (high - low)).astype(np.float32).astype(np.float64)
    return numbers


def below(uniforms: NDArray, count: Any) -> NDArray:
    """Return whole numbers from 0 to count - 1."""
    numbers: NDArray = (uniforms * count).astype(np.int64)
    return numbers


def trace_list(operations: Iterable[Operation], shapes: Shapes) -> list[Shapes]:
    """Return the shapes that a list is given and all that it makes, with its outputs last."""
    traced = [shapes]
    for operation in operations:
        traced += map(Shapes.union, operation.trace(traced[-1]))
        if len(traced[-1]) > _MAX_SHAPES:
            raise TooManyShapes(
                f"ops: by {operation.name}, the choices allow over {_MAX_SHAPES:,} shapes, which "
                "is past the limit: crop or resize to one shape between them"
            )
    return traced
