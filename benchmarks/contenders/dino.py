"""DINO's ten views (Caron et al., 2021), as a list of transforms: two of 224 px and eight of 96."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.contenders import IMAGENET_MEAN, IMAGENET_STD

JITTER, JITTER_CHANCE, GREY_CHANCE, RADII = (0.4, 0.4, 0.2, 0.1), 0.8, 0.2, (0.1, 2.0)


class Crop(NamedTuple):
    """What sets one view apart. `blur` and `solarize` are chances."""

    side: int
    scale: tuple[float, float]
    blur: float
    solarize: float = 0.0


CROPS = [Crop(224, (0.4, 1), 1), Crop(224, (0.4, 1), 0.1, 0.2), *[Crop(96, (0.05, 0.4), 0.5)] * 8]


def pillow_blur(image: Any) -> Any:
    from PIL import ImageFilter

    return image.filter(ImageFilter.GaussianBlur(random.uniform(*RADII)))


def transforms(blur: Callable[[Any], Any]) -> list[Any]:
    from torchvision import transforms as t

    def view(crop: Crop) -> Any:
        steps = [
            t.RandomResizedCrop(crop.side, crop.scale, interpolation=t.InterpolationMode.BICUBIC),
            t.RandomHorizontalFlip(),
            t.RandomApply([t.ColorJitter(*JITTER)], JITTER_CHANCE),
            t.RandomGrayscale(GREY_CHANCE),
            t.RandomApply([blur], crop.blur),
            *([t.RandomSolarize(128, crop.solarize)] if crop.solarize else []),
        ]
        return t.Compose([*steps, t.ToTensor(), t.Normalize(IMAGENET_MEAN, IMAGENET_STD)])

    return list(map(view, CROPS))
