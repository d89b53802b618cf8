"""CenterCrop."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Size
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.random_crop import crop
from batchwell_service.engine.ops.masks import geometry
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


def centre_of(spare: NDArray) -> NDArray:
    """torchvision rounds a crop's half to even, and puts the larger half of a padding last."""
    return np.where(spare >= 0, np.rint(spare / 2), -(-spare // 2)).astype(np.int64)


@geometry()
def center_crop(images: Images, output_size: tuple[int, int]) -> None:
    top, left = centre_of(images.old_shapes()[:, 1:] - output_size).T
    crop(images, top, left, *output_size)


class CenterCrop(Operation):
    """Crops the centre, and pads a smaller image with black."""

    example = "20"
    crops = True
    random = False

    size: Size

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes.resized(*self.size)

    def draw(self, samples: Samples) -> None:
        after = self.output_shapes(before := samples.shapes)
        changes = after.differ_from(before)
        samples.call(center_crop, when=changes, becomes=after, output_size=self.size)
