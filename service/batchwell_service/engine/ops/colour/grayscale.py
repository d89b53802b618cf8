"""Grayscale and RandomGrayscale."""

from typing import Annotated, Literal

from batchwell_service.engine.kernels import blend
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Numeric, Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


@colour
def rgb_to_grayscale(images: Images, num_output_channels: int) -> None:
    blend.to_grey(images)


class Grayscale(Operation):
    """Takes the luma, as one channel or as three equal ones."""

    example = ""
    random = False

    num_output_channels: Annotated[Literal[1, 3], Numeric] = 1

    def output_channels(self, channels: int) -> int:
        return self.num_output_channels

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes.resized(shapes.height, shapes.width, self.num_output_channels)

    def draw(self, samples: Samples) -> None:
        shapes, channels = samples.shapes, self.num_output_channels
        changes, after = (shapes.channels == 3) | (channels == 3), self.output_shapes(shapes)
        samples.call(rgb_to_grayscale, when=changes, becomes=after, num_output_channels=channels)


class RandomGrayscale(Operation):
    """Puts the luma in every channel."""

    example = "0.5"

    p: Probability = 0.1

    def draw(self, samples: Samples) -> None:
        chosen = self.happens(samples, self.p) & (samples.shapes.channels == 3)
        samples.call(rgb_to_grayscale, when=chosen, num_output_channels=3)
