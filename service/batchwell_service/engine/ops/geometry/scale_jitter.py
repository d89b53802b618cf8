"""ScaleJitter (Ghiasi et al., 2021)."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.ops.arguments import Antialias, PositiveRange, ResizeFilter, Size
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.resize import MaskFilter, Resizing, call_resize
from batchwell_service.engine.ops.operation import between
from batchwell_service.engine.ops.shapes import Shapes


class ScaleJitter(Resizing):
    """Resizes to fit in `target_size`, which is (width, height), times a uniform scale."""

    example, after_example = "(32, 32), (0.5, 1.5)", "CenterCrop(32)"

    target_size: Size
    scale_range: PositiveRange = (0.1, 2.0)
    interpolation: ResizeFilter = "bilinear"
    antialias: Antialias = True
    mask_interpolation: MaskFilter = "nearest"

    def output_shapes(self, shapes: Shapes) -> Shapes:
        """Both sides grow with the scale, so later operations are checked on the extremes."""
        least, most = (self._scaled(shapes, np.array([end])) for end in (0, 1))
        shapes.require(
            least.table.min(1) > 0, "it can leave nothing of {image}: give a larger scale_range"
        )
        return Shapes.union(least, most)

    def draw(self, samples: Samples) -> None:
        after = self._scaled(samples.shapes, self.uniforms(samples, 1)[0])
        call_resize(samples, after, self.interpolation)

    def _scaled(self, shapes: Shapes, uniforms: NDArray) -> Shapes:
        """torch takes both products in float32."""
        fit = np.minimum(self.target_size[1] / shapes.height, self.target_size[0] / shapes.width)
        ratio = fit.astype(np.float32) * between(uniforms, *self.scale_range).astype(np.float32)
        return shapes.resized(*(shapes.table[:, 1:].T.astype(np.float32) * ratio).astype(np.int64))
