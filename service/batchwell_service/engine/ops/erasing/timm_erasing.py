"""TimmErasing: timm's RandomErasing, which DeiT, Swin and ConvNeXt use."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from batchwell_service.engine.ops.arguments import NotNegative, Numeric, Positive, Probability
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.erasing.random_erasing import ERASURE_UNIFORMS, draw_erasures
from batchwell_service.engine.ops.operation import Erased, Operation, below

Count = Annotated[int, Field(ge=0, le=16), Numeric]

_VALUES: dict[str, Erased] = {"const": (0.0,), "rand": "channel", "pixel": "pixel"}


class TimmErasing(Operation):
    """Writes 0, a normal colour or normal noise into boxes, which share a random area."""

    example = "1, max_count=3"
    erases = True

    probability: Probability = 0.5
    min_area: NotNegative = 0.02
    max_area: NotNegative = 1 / 3
    min_aspect: Positive = 0.3
    max_aspect: Positive | None = None
    mode: Literal["const", "rand", "pixel"] = "const"
    min_count: Count = 1
    max_count: Count | None = None
    num_splits: Literal[0] = 0  # it is about batches, and an operation sees single images
    device: Annotated[str, AfterValidator(lambda _: "cuda")] = "cuda"  # it changes no result

    @field_validator("max_count")
    @classmethod
    def _none_unless_more(cls, most: int | None, others: ValidationInfo) -> int | None:
        least = others.data.get("min_count", 0)
        if most and most < least:
            raise ValueError(f"give at least min_count, which is {least}")
        return most if most and most > least else None

    @property
    def varies(self) -> bool:
        return self.probability > 0 and bool(self.erased_values)

    @property
    def erased_values(self) -> list[Erased]:
        return [_VALUES[self.mode]] * (self.max_count or self.min_count)

    def draw(self, samples: Samples) -> None:
        most, shapes = len(self.erased_values), samples.shapes
        uniforms = self.uniforms(samples, 2 + most * ERASURE_UNIFORMS)
        count = self.min_count + below(uniforms[1], most - self.min_count + 1)
        count *= uniforms[0] < self.probability
        scale = self.min_area / count.clip(1), self.max_area / count.clip(1)
        ratio = self.min_aspect, self.max_aspect or 1 / self.min_aspect
        for box, its_own in enumerate(uniforms[2:].reshape(most, ERASURE_UNIFORMS, len(count))):
            samples.draws.erasures.append(draw_erasures(its_own, shapes, scale, ratio, box < count))
