"""timm's TrimBorder."""

import numpy as np

from batchwell_service.engine.ops.arguments import Margin
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.random_crop import crop
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


class TrimBorder(Operation):
    """Cuts `border_size` pixels off each side. It is timm's."""

    example = "4"
    crops = True
    random = False

    border_size: Margin

    def output_shapes(self, shapes: Shapes) -> Shapes:
        sides = shapes.table[:, 1:].T - 2 * self.border_size
        shapes.require(sides.min(0) > 0, "it leaves nothing of {image}: give a smaller border_size")
        return shapes.resized(*sides)

    def draw(self, samples: Samples) -> None:
        after = self.output_shapes(samples.shapes)
        corner = np.full(len(after), self.border_size)
        window = {"top": corner, "left": corner, "height": after.height, "width": after.width}
        samples.call(crop, when=corner > 0, becomes=after, **window)
