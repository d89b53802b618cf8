"""RandAugment (Cubuk et al., 2020)."""

from typing import Annotated

import numpy as np
from pydantic import Field, model_validator

from batchwell_service.engine.ops.arguments import Fill, MaskFill, Numeric, WarpFilter, default
from batchwell_service.engine.ops.choice.policy import Bins, Policy, Primitive
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import below


class RandAugment(Policy):
    """Applies `num_ops` of fourteen primitives, all at one magnitude."""

    example = "2, 15"

    num_ops: Annotated[int, Field(ge=0, le=16), Numeric] = 2
    magnitude: Annotated[int, Field(ge=0), Numeric] = 9
    num_magnitude_bins: Bins = 31
    interpolation: WarpFilter = "nearest"
    fill: Fill = default(None)
    mask_fill: MaskFill = None

    @model_validator(mode="after")
    def _check_magnitude(self) -> "RandAugment":
        if self.magnitude >= (bins := self.num_magnitude_bins):
            raise ValueError(
                f"magnitude={self.magnitude}: give less than num_magnitude_bins={bins}"
            )
        return self

    def draw(self, samples: Samples) -> None:
        uniforms = self.uniforms(samples, 2 * self.num_ops)
        chosen = np.full(len(samples.rows), self.magnitude)
        for which, sign in zip(uniforms[::2], uniforms[1::2], strict=True):
            primitives = below(which, int(Primitive.INVERT))
            self.call_primitives(samples, primitives, chosen, self.num_magnitude_bins, sign < 0.5)
