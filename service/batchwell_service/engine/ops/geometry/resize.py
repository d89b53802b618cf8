"""Resize."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.kernels.resample import FILTERS, resample, resample_nearest
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.arguments import Antialias, ResizeFilter, Side, listed
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import as_v2, geometry
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.ops.turns import in_turns


def resize_boxes(images: Images, boxes: NDArray, interpolation: str) -> None:
    if interpolation == "nearest":
        resample_nearest(images, boxes)
    else:
        in_turns(resample, images, boxes, FILTERS.index(interpolation))


@geometry(as_v2(masks.resize, "size"))
def resize(images: Images, size: NDArray, interpolation: str) -> None:
    boxes = images.each(0, np.int64, 4)
    boxes[:, 2:] = images.old_shapes()[:, 1:]
    resize_boxes(images, boxes, interpolation)


def call_resize(samples: Samples, shapes: Shapes, interpolation: str) -> None:
    changes, size = shapes.differ_from(samples.shapes), shapes.table[:, 1:]
    samples.call(resize, when=changes, becomes=shapes, size=size, interpolation=interpolation)


MaskFilter = Literal["nearest", "nearest-exact"]


class Resizing(Operation):
    """Each subclass has `interpolation`, and `mask_interpolation` last."""

    @model_validator(mode="before")
    @classmethod
    def _keep_exact_for_masks(cls, given: Any) -> Any:
        """On a PIL image it is the same as nearest, and on a mask it is not."""
        is_exact = given.get("interpolation") == "nearest-exact"
        return {"mask_interpolation": "nearest-exact", **given} if is_exact else given


def with_short_side(shapes: Shapes, short: Any) -> Shapes:
    old_short, old_long = np.sort(shapes.table[:, 1:]).T
    long, tall = short * old_long // old_short, shapes.width <= shapes.height
    return shapes.resized(np.where(tall, long, short), np.where(tall, short, long))


class Resize(Resizing):
    """Resizes the short side to `size`, or both sides to `(height, width)`."""

    example = '(24, 40), "nearest"'
    random = False

    size: Annotated[tuple[Side, ...], Field(min_length=1, max_length=2), BeforeValidator(listed)]
    interpolation: ResizeFilter = "bilinear"
    max_size: Side | None = None
    antialias: Antialias = True
    mask_interpolation: MaskFilter = "nearest"

    @model_validator(mode="after")
    def _check_max_size(self) -> "Resize":
        if self.max_size and (len(self.size) == 2 or self.max_size <= self.size[0]):
            raise ValueError(f"max_size={self.max_size} needs a size that is one smaller number")
        return self

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if len(self.size) == 2:
            return shapes.resized(*self.size)
        old_short, old_long = np.sort(shapes.table[:, 1:]).T
        short, long = np.full(len(shapes), self.size[0]), self.size[0] * old_long // old_short
        if self.max_size:
            short = np.where(long > self.max_size, self.max_size * short // long, short)
            long = np.minimum(long, self.max_size)
            shapes.require(short > 0, "max_size leaves nothing of {image}: give a larger one")
        tall = shapes.width <= shapes.height
        return shapes.resized(np.where(tall, long, short), np.where(tall, short, long))

    def draw(self, samples: Samples) -> None:
        call_resize(samples, self.output_shapes(samples.shapes), self.interpolation)
