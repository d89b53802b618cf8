"""RandomHorizontalFlip and RandomVerticalFlip."""

from batchwell_service.engine.kernels import box
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Probability, fill_levels
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import geometry
from batchwell_service.engine.ops.operation import Operation


@geometry()
def hflip(images: Images) -> None:
    top_right = (images.new_shapes[:, 1:] - 1) * (0, 1)
    box.take_windows(images, top_right, (1, -1), 0, fill_levels((0,)))


@geometry()
def vflip(images: Images) -> None:
    bottom_left = (images.new_shapes[:, 1:] - 1) * (1, 0)
    box.take_windows(images, bottom_left, (-1, 1), 0, fill_levels((0,)))


class RandomHorizontalFlip(Operation):
    """Mirrors left to right."""

    example = ""

    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(hflip, when=self.happens(samples, self.p))


class RandomVerticalFlip(Operation):
    """Mirrors top to bottom."""

    example = ""

    p: Probability = 0.5

    def draw(self, samples: Samples) -> None:
        samples.call(vflip, when=self.happens(samples, self.p))
