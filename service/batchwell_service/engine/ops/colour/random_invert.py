"""RandomInvert."""

import numpy as np

from batchwell_service.engine.kernels import table
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation


@colour
def invert(images: Images) -> None:
    table.look_up(images, images.each(255 - table.LEVELS, np.uint8, 256))


class RandomInvert(Operation):
    """Turns each level k into 255 - k."""

    example = ""

    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(invert, when=self.happens(samples, self.p))
