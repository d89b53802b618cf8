"""`--crop`, `--size` and `--ops`. Every layout goes through the same calls, so they agree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import MAX_IMAGE_PIXELS, BadImage
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.kernels.images import SLACK, Images
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.draws import Function
from batchwell_service.engine.ops.geometry.resize import resize
from batchwell_service.engine.ops.pipeline import pipeline_for

_CELEBA_SIZE, _CELEBA_CROP, _CELEBA_SIDE = (178, 218), (40, 15, 148, 148), 64


class Shaping(NamedTuple):
    """What an import does to each image."""

    size: int | None = None
    crop: tuple[int, ...] | None = None  # top, left, height, width
    celeba: bool = False  # whether images of CelebA's size take its defaults
    ops: str | None = None
    keep_files: bool = False
    in_place: bool = False  # whether the kept files stay where they are

    @property
    def counts_pixels(self) -> bool:
        """Whether it may take other parts of two images that differ only in scale."""
        return bool(self.crop or (self.ops and pipeline_for(self.ops).moving))

    def fitted(self, width: int, height: int) -> "Shaping":
        if self.celeba and (width, height) == _CELEBA_SIZE:
            return Shaping(self.size or _CELEBA_SIDE, self.crop or _CELEBA_CROP)
        return self._replace(celeba=False)

    def apply(self, levels: NDArray, name: str) -> NDArray:
        """Return what becomes of a CHW image."""
        if self.ops:
            try:
                return pipeline_for(self.ops).apply_to_one(levels)
            except TooLarge as error:  # a very thin image, which --skip-bad may leave out
                raise BadImage(f"{name}: --{error}") from None
            except InvalidInput as error:
                raise InvalidInput(f"{name}: --{error}") from None
        return self._cropped_and_sized(levels, name, _resized)

    def apply_to_mask(self, ids: NDArray, name: str) -> NDArray:
        """Return what becomes of an (H,W) mask, after its image has passed."""
        planes = np.stack((ids & 255, ids.astype(np.uint16) >> 8)).astype(np.uint8)
        if self.ops:
            pipeline_for(self.ops).largest_mask_fill()
            planes = pipeline_for(self.ops).apply_to_one(planes, is_mask=True)
        low, high = self._cropped_and_sized(planes, name, _resized_mask)
        return np.asarray(high.astype(np.uint16) << 8 | low)

    def _cropped_and_sized(
        self, levels: NDArray, name: str, resized: Callable[[NDArray, int, int], NDArray]
    ) -> NDArray:
        _, rows, columns = levels.shape
        size, crop, *_ = self.fitted(columns, rows)
        if crop:
            top, left, height, width = crop
            if top + height > rows or left + width > columns:
                raise InvalidInput(
                    f"--crop {','.join(map(str, crop))} reaches outside {name}, which is "
                    f"{rows} high and {columns} wide"
                )
            levels = levels[:, top : top + height, left : left + width]
        if size:  # torchvision's Resize, then its CenterCrop
            height, width = (size * side // min(levels.shape[1:]) for side in levels.shape[1:])
            if width * height > MAX_IMAGE_PIXELS:
                raise TooLarge(f"--size {size} makes {name} {width}x{height}, past the pixel limit")
            left, top = round((width - size) / 2), round((height - size) / 2)
            levels = resized(levels, height, width)[:, top : top + size, left : left + size]
        return levels.copy("K") if size or crop else levels  # a view would keep the whole image

    def apply_to_arrays(self, images: NDArray, name: str) -> NDArray:
        return np.stack([self.apply(each, name) for each in images])


def _resized_mask(planes: NDArray, height: int, width: int) -> NDArray:
    return _resized(planes, height, width, masks.resize)


def _resized(levels: NDArray, height: int, width: int, resize: Function = resize) -> NDArray:
    """Run the kernel of `Resize`. For a small image, a pipeline's planning takes far longer."""
    before, after = np.array([levels.shape]), np.array([(len(levels), height, width)])
    nbytes, second = len(levels) * height * width, levels.size + 3 * SLACK
    scratch, slots = np.empty(second + nbytes + SLACK, np.uint8), np.array([[SLACK, second]])
    images = Images(scratch, slots, before, np.arange(1), after)
    images.slot(0, levels.size).reshape(levels.shape)[:] = levels
    resize(images, after[:, 1:], "bilinear")
    return images.slot(0, nbytes).reshape(after[0])


def checked_shaping(
    size: int | None,
    crop: tuple[int, ...] | None,
    ops: str | None,
    keep_files: bool,
    in_place: bool = False,
) -> Shaping:
    keeping, keep_files = "--in-place" if in_place else "--keep-files", keep_files or in_place
    flags = {"--ops": ops is not None, keeping: keep_files, "--size": size, "--crop": crop}
    given = [flag for flag, value in flags.items() if value]
    if len(given) > 1 and (ops is not None or keep_files):
        raise InvalidInput(f"{given[0]} and {given[1]} exclude each other: give only one")
    if ops is None:
        return Shaping(size, crop, keep_files=keep_files, in_place=in_place)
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
