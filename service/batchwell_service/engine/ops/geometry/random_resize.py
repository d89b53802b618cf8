"""RandomResize."""

from pydantic import model_validator

from batchwell_service.engine.ops.arguments import Antialias, ResizeFilter, Side
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.resize import (
    MaskFilter,
    Resizing,
    call_resize,
    with_short_side,
)
from batchwell_service.engine.ops.operation import below
from batchwell_service.engine.ops.shapes import Shapes


class RandomResize(Resizing):
    """Resizes the short side to a uniform whole number, from `min_size` to below `max_size`."""

    example, after_example = "20, 48", "CenterCrop(32)"

    min_size: Side
    max_size: Side
    interpolation: ResizeFilter = "bilinear"
    antialias: Antialias = True
    mask_interpolation: MaskFilter = "nearest"

    @model_validator(mode="after")
    def _check_range(self) -> "RandomResize":
        if self.max_size <= self.min_size:
            raise ValueError(f"max_size={self.max_size}: give more than min_size={self.min_size}")
        return self

    def output_shapes(self, shapes: Shapes) -> Shapes:
        """Both sides grow with the short one, so later operations are checked on the extremes."""
        return Shapes.union(
            *(with_short_side(shapes, n) for n in (self.min_size, self.max_size - 1))
        )

    def draw(self, samples: Samples) -> None:
        short = self.min_size + below(self.uniforms(samples, 1)[0], self.max_size - self.min_size)
        call_resize(samples, with_short_side(samples.shapes, short), self.interpolation)
