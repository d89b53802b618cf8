"""GaussianBlur."""

from typing import Annotated

from pydantic import AfterValidator

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.blur import blur
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Ascending, Positive, Size, Twice
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation, between
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.ops.turns import in_turns


@colour
def gaussian_blur(images: Images, kernel_size: tuple[int, int], sigma: NDArray) -> None:
    in_turns(blur, images, kernel_size, images.each(sigma))


def _odd(sides: tuple[int, int]) -> tuple[int, int]:
    if not all(side % 2 for side in sides):
        raise ValueError("give odd numbers")
    return sides


class GaussianBlur(Operation):
    """Blurs with a uniform sigma. `kernel_size` is one number, or `(width, height)`."""

    example = "5"

    kernel_size: Annotated[Size, AfterValidator(_odd)]
    sigma: Annotated[tuple[Positive, Positive], Twice, Ascending] = (0.1, 2.0)

    def shapes_on_the_way(self, shapes: Shapes) -> list[Shapes]:
        width, height = self.kernel_size
        shapes.require(
            (shapes.width > width // 2) & (shapes.height > height // 2),
            f"kernel_size={self.kernel_size} reaches past the reflection of {{image}}: give less "
            "than twice the side",
        )
        # The kernel holds two padded planes of float32, which is as much as four more channels.
        return [shapes.resized(shapes.height + height - 1, shapes.width + width - 1, channels=7)]

    def draw(self, samples: Samples) -> None:
        sigma = between(self.uniforms(samples, 1)[0], *self.sigma)
        if self.kernel_size != (1, 1):
            samples.call(gaussian_blur, kernel_size=self.kernel_size, sigma=sigma)
