"""timm's ResizeKeepRatio, without its random scale and aspect."""

import numpy as np

from batchwell_service.engine.ops.arguments import Probability, ResizeFilter, Size
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.resize import call_resize
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


class ResizeKeepRatio(Operation):
    """Resizes to just cover `size`, or with `longest=1` to just fit in it. It is timm's."""

    example = "(20, 40), longest=1"
    random = False

    size: Size
    longest: Probability = 0.0
    interpolation: ResizeFilter = "bilinear"

    def output_shapes(self, shapes: Shapes) -> Shapes:
        sides = shapes.table[:, 1:]
        least, most = np.sort(sides / self.size).T
        height, width = np.rint(sides.T / (most * self.longest + least * (1 - self.longest)))
        shapes.require(
            (height > 0) & (width > 0), "it leaves nothing of {image}: give a larger size"
        )
        return shapes.resized(height, width)

    def draw(self, samples: Samples) -> None:
        call_resize(samples, self.output_shapes(samples.shapes), self.interpolation)
