"""RandomEqualize."""

from batchwell_service.engine.kernels.table import equalize
from batchwell_service.engine.ops.arguments import Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation

colour(equalize)


class RandomEqualize(Operation):
    """Flattens each channel's histogram."""

    example = ""

    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(equalize, when=self.happens(samples, self.p))
