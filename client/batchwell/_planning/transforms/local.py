"""Runs the steps of a dataset's transform that the service does not."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell._core.tensors import is_tensor
from batchwell.errors import InvalidInput


@dataclass(frozen=True)
class LocalSteps:
    """Takes a served image, and goes on from there as torchvision would."""

    image: str  # what the service's last step would have given: PIL, tensor or tv_tensor
    steps: tuple[Any, ...]
    channels_last: bool = False

    def __call__(self, served: Any) -> Any:
        if self.image == "PIL":
            from PIL import Image

            levels = np.asarray(served)
            image: Any = Image.fromarray(
                levels[0].copy() if len(levels) == 1 else levels.transpose(1, 2, 0)
            )
        elif self.image == "tv_tensor":
            from torchvision import tv_tensors

            image = tv_tensors.Image(served)
        else:
            image = served
        for step in self.steps:
            image = step(image)
        if not self.channels_last:
            return image
        if not is_tensor(image) or image.ndim < 3:
            raise InvalidInput(
                f"axes='NHWC' needs a transform that ends in a (C,H,W) tensor, and this one gives "
                f"{type(image).__name__}: leave axes out"
            )
        return image.movedim(-3, -1).contiguous()
