"""The step that comes before a recipe's ops, if there are buckets."""

from typing import ClassVar

import numpy as np
from pydantic import ConfigDict

from batchwell._core.protocol.buckets import Sides
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.center_crop import centre_of
from batchwell_service.engine.ops.geometry.random_crop import crop
from batchwell_service.engine.ops.geometry.resize import call_resize
from batchwell_service.engine.ops.operation import Operation, below
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.select.buckets import nearest


class CoverBucket(Operation):
    """Resizes an image to just cover its bucket, and crops it to that."""

    model_config = ConfigDict(frozen=True)

    crops: ClassVar[bool] = True

    buckets: tuple[Sides, ...]
    at_random: bool

    @property
    def varies(self) -> bool:
        return self.at_random

    def output_shapes(self, shapes: Shapes) -> Shapes:
        found = nearest(self.buckets, shapes.height, shapes.width)
        return shapes.resized(*np.array(self.buckets)[found].T)

    def shapes_on_the_way(self, shapes: Shapes) -> list[Shapes]:
        bucket = self.output_shapes(shapes)
        height = -(-shapes.height * bucket.width // shapes.width)
        width = -(-shapes.width * bucket.height // shapes.height)
        return [shapes.resized(np.maximum(height, bucket.height), np.maximum(width, bucket.width))]

    def draw(self, samples: Samples) -> None:
        after, (covering,) = (
            self.output_shapes(samples.shapes),
            self.shapes_on_the_way(samples.shapes),
        )
        call_resize(samples, covering, "bicubic")
        spare = (covering.table - after.table)[:, 1:].T
        top, left = (
            below(self.uniforms(samples, 2), spare + 1) if self.at_random else centre_of(spare)
        )
        window = {"top": top, "left": left, "height": after.height, "width": after.width}
        samples.call(crop, when=after.differ_from(covering), becomes=after, **window)
