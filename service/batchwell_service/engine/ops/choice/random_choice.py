"""RandomChoice."""

import itertools
from typing import Annotated

import numpy as np
from pydantic import Field, model_validator

from batchwell_service.engine.ops.arguments import NotNegative
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


class RandomChoice(Operation):
    """Applies one of a list of operations, chosen with the weights `p`."""

    example = "[RandomInvert(1), RandomVerticalFlip(1), RandomGrayscale(1)]"

    transforms: Annotated[tuple[Operation, ...], Field(min_length=1)]
    p: tuple[NotNegative, ...] | None = None

    @model_validator(mode="after")
    def _check_weights(self) -> "RandomChoice":
        if self.p is not None and (len(self.p) != len(self.transforms) or not any(self.p)):
            raise ValueError(f"p={self.p}: give a weight for each operation, and not only zeros")
        if self.p and len(set(self.p)) == 1:
            self.p = None
        return self

    @property
    def varies(self) -> bool:
        first, *others = itertools.compress(self.transforms, self._weights())
        return bool(others) or first.varies

    def output_channels(self, channels: int) -> int:
        return self.transforms[int(np.argmax(self._weights()))].output_channels(channels)

    def trace(self, shapes: Shapes) -> list[Shapes]:
        traces = [operation.trace(shapes) for operation in self.transforms]
        outputs = [each[-1] for each, weight in zip(traces, self._weights(), strict=True) if weight]
        return [*itertools.chain(*traces), Shapes.union(*outputs)]

    def draw(self, samples: Samples) -> None:
        bounds = np.cumsum(self._weights())
        picks = (bounds / bounds[-1]).searchsorted(self.uniforms(samples, 1)[0], "right")
        for number, operation in enumerate(self.transforms):
            if len((chosen := samples.where(picks == number)).rows):
                operation.apply(chosen)

    def _weights(self) -> tuple[float, ...]:
        return self.p or (1,) * len(self.transforms)
