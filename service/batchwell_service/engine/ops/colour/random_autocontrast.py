"""RandomAutocontrast."""

from batchwell_service.engine.kernels.table import autocontrast
from batchwell_service.engine.ops.arguments import Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation

colour(autocontrast)


class RandomAutocontrast(Operation):
    """Stretches each channel to the whole range of levels."""

    example = ""

    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(autocontrast, when=self.happens(samples, self.p))
