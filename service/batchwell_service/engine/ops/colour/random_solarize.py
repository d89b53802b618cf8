"""RandomSolarize."""

from typing import Any

import numpy as np

from batchwell_service.engine.kernels import table
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Number, Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation


@colour
def solarize(images: Images, threshold: Any) -> None:
    kept = images.each(threshold)[:, None] > table.LEVELS
    table.look_up(images, np.where(kept, table.LEVELS, 255 - table.LEVELS))


class RandomSolarize(Operation):
    """Inverts the levels from `threshold` up, on a scale of 0 to 255."""

    example = "128"

    threshold: Number
    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(solarize, when=self.happens(samples, self.p), threshold=self.threshold)
