"""RandomPosterize."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from batchwell_service.engine.kernels import table
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Numeric, Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation


@colour
def posterize(images: Images, bits: Any) -> None:
    dropped = 8 - images.each(bits, np.uint8)[:, None]
    table.look_up(images, table.LEVELS >> dropped << dropped)


class RandomPosterize(Operation):
    """Keeps the high bits of each level."""

    example = "2"

    bits: Annotated[int, Field(ge=1, le=8), Numeric]
    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(
            posterize, when=self.happens(samples, self.p) & (self.bits < 8), bits=self.bits
        )
