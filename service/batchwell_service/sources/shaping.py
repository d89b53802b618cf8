"""`--crop` and `--size`. Every layout goes through the same Pillow calls, so they agree."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.sources.limits import MAX_IMAGE_PIXELS

_CELEBA_SIZE, _CELEBA_CROP, _CELEBA_SIDE = (178, 218), (40, 15, 148, 148), 64


class Shaping(NamedTuple):
    """The crop and the resize that an import applies to each image."""

    size: int | None = None
    crop: tuple[int, ...] | None = None  # top, left, height, width
    celeba: bool = False  # whether images of CelebA's size take its defaults

    def fitted(self, width: int, height: int) -> "Shaping":
        if self.celeba and (width, height) == _CELEBA_SIZE:
            return Shaping(self.size or _CELEBA_SIDE, self.crop or _CELEBA_CROP)
        return Shaping(self.size, self.crop)

    def apply(self, image: Image.Image, name: str) -> Array:
        """Return an L or RGB image as a CHW array."""
        size, crop, _ = self.fitted(*image.size)
        if crop:
            top, left, height, width = crop
            if top + height > image.height or left + width > image.width:
                raise InvalidInput(
                    f"--crop {','.join(map(str, crop))} reaches outside {name}, which is "
                    f"{image.height} high and {image.width} wide"
                )
            image = image.crop((left, top, left + width, top + height))
        if size:  # torchvision's Resize, then its CenterCrop
            width, height = (int(size * side / min(image.size)) for side in image.size)
            if width * height > MAX_IMAGE_PIXELS:
                raise TooLarge(f"--size {size} makes {name} {width}x{height}, past the pixel limit")
            left, top = round((width - size) / 2), round((height - size) / 2)
            image = image.resize((width, height), Image.Resampling.BILINEAR)
            image = image.crop((left, top, left + size, top + size))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def apply_to_arrays(self, images: Array, name: str) -> Array:
        pixels = images[:, 0] if images.shape[1] == 1 else images.transpose(0, 2, 3, 1)
        return np.stack([self.apply(Image.fromarray(each), name) for each in pixels])


def parse_crop(text: str) -> tuple[int, ...]:
    crop = tuple(int(part) if part.strip().isdecimal() else -1 for part in text.split(","))
    if len(crop) != 4 or min(crop) < 0 or 0 in crop[2:]:
        raise InvalidInput(f"--crop {text}: give TOP,LEFT,HEIGHT,WIDTH, such as 40,15,148,148")
    return crop
