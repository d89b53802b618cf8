"""AutoAugment (Cubuk et al., 2019)."""

from functools import lru_cache
from typing import Literal

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.ops.arguments import Fill, MaskFill, WarpFilter, default
from batchwell_service.engine.ops.choice.policy import Policy, Primitive
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import below

_BINS = 10
# The paper's tables. Each sub-policy is two steps of "primitive probability magnitude".
_PUBLISHED = {
    "imagenet": """
        posterize 0.4 8 rotate 0.6 9                solarize 0.6 5 autocontrast 0.6 0
        equalize 0.8 0 equalize 0.6 0               posterize 0.6 7 posterize 0.6 6
        equalize 0.4 0 solarize 0.2 4               equalize 0.4 0 rotate 0.8 8
        solarize 0.6 3 equalize 0.6 0               posterize 0.8 5 equalize 1.0 0
        rotate 0.2 3 solarize 0.6 8                 equalize 0.6 0 posterize 0.4 6
        rotate 0.8 8 color 0.4 0                    rotate 0.4 9 equalize 0.6 0
        equalize 0.0 0 equalize 0.8 0               invert 0.6 0 equalize 1.0 0
        color 0.6 4 contrast 1.0 8                  rotate 0.8 8 color 1.0 2
        color 0.8 8 solarize 0.8 7                  sharpness 0.4 7 invert 0.6 0
        shear_x 0.6 5 equalize 1.0 0                color 0.4 0 equalize 0.6 0
        equalize 0.4 0 solarize 0.2 4               solarize 0.6 5 autocontrast 0.6 0
        invert 0.6 0 equalize 1.0 0                 color 0.6 4 contrast 1.0 8
        equalize 0.8 0 equalize 0.6 0
    """,
    "cifar10": """
        invert 0.1 0 contrast 0.2 6                 rotate 0.7 2 translate_x 0.3 9
        sharpness 0.8 1 sharpness 0.9 3             shear_y 0.5 8 translate_y 0.7 9
        autocontrast 0.5 0 equalize 0.9 0           shear_y 0.2 7 posterize 0.3 7
        color 0.4 3 brightness 0.6 7                sharpness 0.3 9 brightness 0.7 9
        equalize 0.6 0 equalize 0.5 0               contrast 0.6 7 sharpness 0.6 5
        color 0.7 7 translate_x 0.5 8               equalize 0.3 0 autocontrast 0.4 0
        translate_y 0.4 3 sharpness 0.2 6           brightness 0.9 6 color 0.2 8
        solarize 0.5 2 invert 0.0 0                 equalize 0.2 0 autocontrast 0.6 0
        equalize 0.2 0 equalize 0.6 0               color 0.9 9 equalize 0.6 0
        autocontrast 0.8 0 solarize 0.2 8           brightness 0.1 3 color 0.7 0
        solarize 0.4 5 autocontrast 0.9 0           translate_y 0.9 9 translate_y 0.7 9
        autocontrast 0.9 0 solarize 0.8 3           equalize 0.8 0 invert 0.1 0
        translate_y 0.7 9 autocontrast 0.9 0
    """,
    "svhn": """
        shear_x 0.9 4 invert 0.2 0                  shear_y 0.9 8 invert 0.7 0
        equalize 0.6 0 solarize 0.6 6               invert 0.9 0 equalize 0.6 0
        equalize 0.6 0 rotate 0.9 3                 shear_x 0.9 4 autocontrast 0.8 0
        shear_y 0.9 8 invert 0.4 0                  shear_y 0.9 5 solarize 0.2 6
        invert 0.9 0 autocontrast 0.8 0             equalize 0.6 0 rotate 0.9 3
        shear_x 0.9 4 solarize 0.3 3                shear_y 0.8 8 invert 0.7 0
        equalize 0.9 0 translate_y 0.6 6            invert 0.9 0 equalize 0.6 0
        contrast 0.3 3 rotate 0.8 4                 invert 0.8 0 translate_y 0.0 2
        shear_y 0.7 6 solarize 0.4 8                invert 0.6 0 rotate 0.8 4
        shear_y 0.3 7 translate_x 0.9 3             shear_x 0.1 6 invert 0.6 0
        solarize 0.7 2 translate_y 0.6 7            shear_y 0.8 4 invert 0.8 0
        shear_x 0.7 9 translate_y 0.8 3             shear_y 0.8 5 autocontrast 0.7 0
        shear_x 0.7 2 invert 0.1 0
    """,
}


@lru_cache
def _sub_policies(policy: str) -> tuple[NDArray, NDArray, NDArray]:
    """Return the primitives, their probabilities and their bins, each as (2 steps, 25)."""
    names, probabilities, bins = np.array(_PUBLISHED[policy].split()).reshape(-1, 2, 3).T
    primitives = np.array([[Primitive[name.upper()] for name in step] for step in names])
    return primitives, probabilities.astype(float), bins.astype(np.int64)


class AutoAugment(Policy):
    """Applies one of the 25 pairs of primitives that were learned for a dataset."""

    example = '"cifar10"'

    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet"
    interpolation: WarpFilter = "nearest"
    fill: Fill = default(None)
    mask_fill: MaskFill = None

    def draw(self, samples: Samples) -> None:
        uniforms = self.uniforms(samples, 5)
        primitives, probabilities, bins = _sub_policies(self.policy)
        picks = below(uniforms[0], primitives.shape[1])
        for step, (chance, sign) in enumerate((uniforms[1:3], uniforms[3:5])):
            taken = np.where(
                chance < probabilities[step, picks], primitives[step, picks], Primitive.IDENTITY
            )
            self.call_primitives(samples, taken, bins[step, picks], _BINS, sign < 0.5)
