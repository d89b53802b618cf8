"""RandomEqualize."""

from batchwell_service.engine.kernels import table
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import Operation


def equalize(images: Images) -> None:
    table.flatten_histogram(images)


class RandomEqualize(Operation):
    """Flattens each channel's histogram."""

    example = ""

    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(equalize, when=self.happens(samples, self.p))
