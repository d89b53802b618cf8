"""PillowBlur: `ImageFilter.GaussianBlur`, which DINO, MoCo and their kin use."""

from typing import Annotated

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.box_blur import box_blur
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import Ascending, NotNegative, Twice
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation, between
from batchwell_service.engine.ops.turns import in_turns


@colour
def pillow_blur(images: Images, radius: NDArray) -> None:
    in_turns(box_blur, images, images.each(radius))


class PillowBlur(Operation):
    """Pillow's Gaussian blur. `radius` is a number, or `(min, max)` for a uniform one."""

    example = "(0.1, 2)"

    radius: Annotated[tuple[NotNegative, NotNegative], Twice, Ascending]

    @property
    def varies(self) -> bool:
        return self.radius[0] < self.radius[1]

    def draw(self, samples: Samples) -> None:
        radius = between(self.uniforms(samples, 1)[0], *self.radius)
        samples.call(pillow_blur, when=radius > 0, radius=radius)
