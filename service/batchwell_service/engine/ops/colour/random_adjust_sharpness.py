"""RandomAdjustSharpness."""

from typing import Any

import numpy as np

from batchwell_service.engine.kernels import blend
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import NotNegative, Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation


@colour
def adjust_sharpness(images: Images, sharpness_factor: Any) -> None:
    blend.blend_with_smooth(images, images.each(sharpness_factor, np.float32))


class RandomAdjustSharpness(Operation):
    """Smooths with a factor under 1, and sharpens with one over it."""

    example = "4"

    sharpness_factor: NotNegative
    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(
            adjust_sharpness,
            when=self.happens(samples, self.p) & (self.sharpness_factor != 1),
            sharpness_factor=self.sharpness_factor,
        )
