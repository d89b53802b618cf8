"""AdmCrop: how ADM (Dhariwal and Nichol, 2021) and DiT prepare ImageNet."""

import numpy as np

from batchwell_service.engine.ops.arguments import Side
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.random_crop import call_crop
from batchwell_service.engine.ops.geometry.resize import call_resize
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


class AdmCrop(Operation):
    """Halves while that leaves `size`, resizes the short side to it, and crops the centre."""

    example = "12"
    crops = True
    random = False

    size: Side

    def shapes_on_the_way(self, shapes: Shapes) -> list[Shapes]:
        return [shapes for shapes, _ in self._resizes(shapes)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes.resized(self.size, self.size)

    def draw(self, samples: Samples) -> None:
        for shapes, interpolation in self._resizes(samples.shapes):
            call_resize(samples, shapes, interpolation)
        top, left = (samples.shapes.table[:, 1:].T - self.size) // 2
        call_crop(samples, top, left, self.size, self.size)

    def _resizes(self, shapes: Shapes) -> list[tuple[Shapes, str]]:
        resizes, sides = [], shapes.table[:, 1:].T
        while (large := sides.min(0) >= 2 * self.size).any():
            sides = np.where(large, sides // 2, sides)
            resizes.append((shapes.resized(*sides), "box"))
        sides = np.rint(sides * (self.size / sides.min(0)))
        return [*resizes, (shapes.resized(*sides), "bicubic")]
