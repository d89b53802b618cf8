"""A list of operations, ready to be checked against shapes and to be drawn."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.recipe import Recipe, check_ops_length
from batchwell.errors import InvalidInput
from batchwell_service.engine.kernels.images import copy_in, copy_out
from batchwell_service.engine.ops.cover import CoverBucket
from batchwell_service.engine.ops.draws import Draws, Samples
from batchwell_service.engine.ops.masks import geometry_of
from batchwell_service.engine.ops.operation import TooManyShapes, trace_list
from batchwell_service.engine.ops.parser import parse_ops
from batchwell_service.engine.ops.scratch import apply_calls
from batchwell_service.engine.ops.shapes import Shapes, image_bytes
from batchwell_service.engine.ops.spelling import spell_ops
from batchwell_service.engine.scheduler import take_turns

NO_KEY = EpochKey(0, 0, 0, 0)  # for lists that draw nothing

_TRACED_TOGETHER = 512  # stored shapes, which leaves room for choices under the limit on shapes
_MOST_TRACED, _MORE_FOR_EACH = 1 << 22, 64  # shapes, since a check does not take turns
_DRAWING_BYTES = 1024  # the most that an operation's `draw` holds for a sample while it runs
_CALL_BYTES = 256  # and the most that it leaves


class Trace(NamedTuple):
    """What a list may make of some shapes, whatever is drawn."""

    outputs: Shapes
    made_bytes: int  # the largest image that it makes
    kernel_bytes: int  # the most that a kernel allocates for itself


class Pipeline:
    """The operations of a text, or none for None. With buckets, `cover` comes before them."""

    def __init__(self, text: str | None, cover: CoverBucket | None = None) -> None:
        written = () if text is None else parse_ops(text)
        self.operations = (cover, *written) if cover else written
        self.text, self.text_for_images = spell_ops(written), spell_ops(written, with_masks=False)
        self.key = self.text, cover
        check_ops_length(self.text)  # it is what the client sends from now on
        self.random = any(each.varies for each in self.operations)
        moving = [each for each in self.operations if any(inner.moves for inner in each.walk())]
        self.moving, self.moves_at_random = moving, any(each.varies for each in moving)
        self.erased_values = [value for each in self.operations for value in each.erased_values]
        self.steps = [each for outer in self.operations for each in outer.walk()]  # inner ones too
        calls = sum(getattr(each, "num_ops", 1) for each in self.steps)
        self.draw_bytes = _DRAWING_BYTES + _CALL_BYTES * calls  # for each sample
        self.draw_bytes += _CALL_BYTES * len(self.erased_values)

    def output_channels(self, channels: int) -> int:
        for operation in self.operations:
            channels = operation.output_channels(channels)
        return channels

    def largest_mask_fill(self) -> int:
        """Raise if an operation does not say what to fill masks with."""
        fills = [(each.name, each.for_masks["fill"]) for each in self.steps if each.moves]
        for name in (name for name, fill in fills if fill is None):
            raise InvalidInput(
                f"ops: {name}'s fill is a colour, which no mask can take: give mask_fill=255 too, "
                "or in a transform fill={tv_tensors.Mask: 255, 'others': COLOUR}"
            )
        return max((int(fill) for _, fill in fills), default=0)

    def trace(self, shapes: Shapes) -> Trace:
        """Raise if any draw could fail on one of these shapes, so that none does in mid-epoch."""
        outputs, made_bytes, kernel_bytes = [], 0, 0
        allowed = _MOST_TRACED + _MORE_FOR_EACH * len(shapes)
        for start in range(0, len(shapes), _TRACED_TOGETHER):
            traced = trace_list(self.operations, shapes[start : start + _TRACED_TOGETHER])
            if (allowed := allowed - sum(map(len, traced[1:]))) < 0:
                raise TooManyShapes(
                    f"ops: from {len(shapes):,} stored shapes, the list makes too many to check: "
                    "crop or resize to one shape sooner"
                )
            outputs.append(traced[-1])
            made_bytes = max(
                [made_bytes, *(int(image_bytes(each.table).max()) for each in traced[1:])]
            )
            kernel_bytes = max(kernel_bytes, *map(_kernel_bytes, traced))
        return Trace(Shapes.union(*outputs), made_bytes, kernel_bytes)

    def draw(self, key: EpochKey, counters: NDArray, shapes: NDArray) -> Draws:
        """Return what is to be done to the samples with these counters and (N,3) shapes."""
        draws = Draws.of_nothing(key, counters, shapes)
        samples = Samples(draws, np.arange(len(counters)))
        for operation in self.operations:
            take_turns()
            operation.apply(samples)
        return draws

    def apply_to_one(self, levels: NDArray, is_mask: bool = False) -> NDArray:
        """Return what a list that draws nothing makes of a CHW image, or of a mask's planes."""
        shapes, zero = Shapes(levels.shape), np.zeros(1, np.int64)
        as_image = shapes.resized(shapes.height, shapes.width, 3) if is_mask else shapes
        self.trace(as_image)
        draws = self.draw(NO_KEY, zero, as_image.table)
        draws = geometry_of(draws, shapes.table) if is_mask else draws
        out = np.empty(math.prod(shape := draws.shapes[0]), np.uint8)
        (stored := np.array(levels, order="C").reshape(-1)).flags.writeable = False
        apply_calls(
            draws,
            shapes.table,
            lambda images, _: copy_in(images, stored, zero),
            lambda images, _: copy_out(images, out, zero),
        )
        return out.reshape(shape)


def _kernel_bytes(shapes: Shapes) -> int:
    """One plane, and tables of up to 128 bytes for each row and column."""
    return int((shapes.height * shapes.width + 128 * (shapes.height + shapes.width)).max())


pipeline_for = lru_cache(maxsize=256)(Pipeline)


def pipeline_of(recipe: Recipe, cover: CoverBucket | None = None) -> Pipeline:
    return pipeline_for(f"Resize({recipe.size})" if recipe.size else recipe.ops, cover)
