"""Cutout (DeVries and Taylor, 2017)."""

import numpy as np
from pydantic import StrictBool

from batchwell_service.engine.ops.arguments import Side
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import Erased, Operation, below
from batchwell_service.engine.ops.shapes import Shapes


class Cutout(Operation):
    """Writes 0 into a square around a uniform centre, or with `inside` one that is not clipped."""

    example = "16"
    erases = True

    side: Side
    inside: StrictBool = False

    @property
    def erased_values(self) -> list[Erased]:
        return [(0.0,)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shapes.require(
            (shapes.table[:, 1:].min(1) >= self.side) | (not self.inside),
            f"side={self.side} does not fit inside {{image}}: give a smaller one, or inside=False",
        )
        return shapes

    def draw(self, samples: Samples) -> None:
        uniforms, sides = self.uniforms(samples, 2).T, samples.shapes.table[:, 1:]
        if self.inside:
            start = below(uniforms, sides - self.side + 1)
        else:
            start = below(uniforms, sides) - self.side // 2
        start, end = np.maximum(start, 0), np.minimum(start + self.side, sides)
        samples.draws.erasures.append(np.concatenate((start, end - start), 1))
