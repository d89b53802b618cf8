"""timm's RandomResizedCropAndInterpolation."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from batchwell_service.engine.ops.arguments import ResizeFilter, default, or_random
from batchwell_service.engine.ops.boxes import BOX_UNIFORMS
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.random_resized_crop import ResizedCrop
from batchwell_service.engine.ops.operation import below

Filters = Annotated[
    tuple[ResizeFilter, ...], Field(min_length=1, max_length=8), BeforeValidator(or_random)
]


class RandomResizedCropAndInterpolation(ResizedCrop):
    """As RandomResizedCrop, with a filter that is drawn from a list. It is timm's."""

    example = '32, scale=(0.3, 1), interpolation="random"'
    crops = True

    interpolation: Filters = default("bilinear")

    def draw(self, samples: Samples) -> None:
        uniforms = self.uniforms(samples, BOX_UNIFORMS + 1)
        picks = below(uniforms[-1], len(self.interpolation))
        for number, interpolation in enumerate(self.interpolation):
            chosen = picks == number
            boxes = uniforms[:-1].compress(chosen, 1)
            self.call_crop(samples.where(chosen), boxes, interpolation)
