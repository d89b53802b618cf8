"""The operations that torchvision lacks, as steps for a `Compose`.

Given to a loader or a dataset they run on the service. They also work by themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from batchwell._core.tensors import is_tensor
from batchwell.errors import InvalidInput

__all__ = ["AdmCrop", "Binarize", "Cutout", "PillowBlur"]

_MAX_RADIUS = 1_000_000  # as on the service


@dataclass(eq=False)
class Cutout:
    """Writes 0 into a square around a uniform centre, or with `inside` one that is not clipped.

    Put it after `ToTensor` and `Normalize` for the service to run it.
    """

    side: int
    inside: bool = False

    def __call__(self, image: Any) -> Any:
        import torch

        sides = image.shape[-2:] if is_tensor(image) else (image.height, image.width)
        if not 1 <= self.side <= (min(sides) if self.inside else self.side):
            raise InvalidInput(f"{self} does not fit an image of {sides[0]}x{sides[1]}")
        places = (side - self.side + 1 if self.inside else side for side in sides)
        starts = (
            int(torch.randint(each, ())) - (not self.inside) * (self.side // 2) for each in places
        )
        (top, bottom), (left, right) = ((max(start, 0), start + self.side) for start in starts)
        if is_tensor(image):
            (image := image.clone())[..., top:bottom, left:right] = 0
        else:
            (image := image.copy()).paste(0, (left, top, right, bottom))
        return image


@dataclass(eq=False)
class AdmCrop:
    """Halves a PIL image while that leaves `size`, resizes its short side to it, and crops."""

    size: int

    def __call__(self, image: Any) -> Any:
        from PIL import Image

        if not isinstance(image, Image.Image) or self.size < 1:
            raise InvalidInput(
                f"{self} needs a positive size and a PIL image: put it before ToTensor"
            )
        while min(image.size) >= 2 * self.size:
            image = image.resize((image.width // 2, image.height // 2), Image.Resampling.BOX)
        width, height = (round(side * (self.size / min(image.size))) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        return image.crop((left, top, left + self.size, top + self.size))


@dataclass(eq=False)
class Binarize:
    """Makes level k 255 with probability k/255, and else 0. A float x in [0,1] becomes 1 or 0."""

    def __call__(self, image: Any) -> Any:
        import numpy as np
        import torch

        if not is_tensor(image):
            from PIL import Image

            return Image.fromarray(self(torch.tensor(np.asarray(image))).numpy())
        if image.is_floating_point():
            return torch.bernoulli(image)
        return (torch.randint_like(image, 255) < image).to(image.dtype) * 255


@dataclass(eq=False)
class PillowBlur:
    """`ImageFilter.GaussianBlur` on a PIL image. `radius` is a number, or `(min, max)`."""

    radius: float | Sequence[float]

    def __call__(self, image: Any) -> Any:
        import numpy as np
        import torch
        from PIL import Image, ImageFilter

        if not isinstance(image, Image.Image):
            raise InvalidInput(f"{self} needs a PIL image: put it before ToTensor")
        bounds = np.ravel(self.radius).tolist()
        if len(bounds) not in (1, 2) or not 0 <= bounds[0] <= bounds[-1] <= _MAX_RADIUS:
            raise InvalidInput(f"{self}: give a radius from 0 to {_MAX_RADIUS:,}, or (min, max)")
        radius = bounds[0] + (bounds[-1] - bounds[0]) * float(torch.rand(()))
        return image.filter(ImageFilter.GaussianBlur(radius))
