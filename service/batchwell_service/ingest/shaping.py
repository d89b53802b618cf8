"""`--crop`, `--size` and `--ops`. Every layout goes through the same calls, so they agree."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.decoders.pillow import MAX_IMAGE_PIXELS, BadImage, as_levels
from batchwell_service.engine.ops.pipeline import pipeline_for

_CELEBA_SIZE, _CELEBA_CROP, _CELEBA_SIDE = (178, 218), (40, 15, 148, 148), 64


class Shaping(NamedTuple):
    """What an import does to each image."""

    size: int | None = None
    crop: tuple[int, ...] | None = None  # top, left, height, width
    celeba: bool = False  # whether images of CelebA's size take its defaults
    ops: str | None = None
    keep_files: bool = False

    def fitted(self, width: int, height: int) -> "Shaping":
        if self.celeba and (width, height) == _CELEBA_SIZE:
            return Shaping(self.size or _CELEBA_SIDE, self.crop or _CELEBA_CROP)
        return self._replace(celeba=False)

    def apply(self, image: Image.Image, name: str) -> NDArray:
        """Return an L or RGB image as a CHW array."""
        if self.ops:
            try:
                return pipeline_for(self.ops).apply_to_one(as_levels(image))
            except TooLarge as error:  # a very thin image, which --skip-bad may leave out
                raise BadImage(f"{name}: --{error}") from None
            except InvalidInput as error:
                raise InvalidInput(f"{name}: --{error}") from None
        size, crop, *_ = self.fitted(*image.size)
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
        return as_levels(image)

    def apply_to_arrays(self, images: NDArray, name: str) -> NDArray:
        pixels = images[:, 0] if images.shape[1] == 1 else images.transpose(0, 2, 3, 1)
        return np.stack([self.apply(Image.fromarray(each), name) for each in pixels])


def checked_shaping(
    size: int | None, crop: tuple[int, ...] | None, ops: str | None, keep_files: bool
) -> Shaping:
    flags = {"--ops": ops is not None, "--keep-files": keep_files, "--size": size, "--crop": crop}
    given = [flag for flag, value in flags.items() if value]
    if len(given) > 1 and (ops is not None or keep_files):
        raise InvalidInput(f"{given[0]} and {given[1]} exclude each other: give only one")
    if ops is None:
        return Shaping(size, crop, keep_files=keep_files)
    pipeline = pipeline_for(ops)
    if drawing := [each.name for each in pipeline.operations if each.random]:
        raise InvalidInput(
            f"--ops: {drawing[0]} is random, and would be drawn once for all epochs: give it to "
            "the loader instead"
        )
    return Shaping(ops=pipeline.text)


def parse_crop(text: str) -> tuple[int, ...]:
    crop = tuple(int(part) if part.strip().isdecimal() else -1 for part in text.split(","))
    if len(crop) != 4 or min(crop) < 0 or 0 in crop[2:]:
        raise InvalidInput(f"--crop {text}: give TOP,LEFT,HEIGHT,WIDTH, such as 40,15,148,148")
    return crop
