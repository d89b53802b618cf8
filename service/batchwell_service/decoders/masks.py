"""A file as a class id for each pixel. Where its ids could be read in two ways, it is refused."""

import re
from collections.abc import Generator
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ImageFile

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import blaming, check_size, open_image, orientation_of
from batchwell.errors import InvalidInput
from batchwell_service.decoders.npy import read_array
from batchwell_service.decoders.pages import PixelFlags, frame_numbers, open_data
from batchwell_service.decoders.sixteen_bits import wide_bands
from batchwell_service.decoders.tiff import TiffPage, tiff_pages

_HIGHEST_ID = 0xFFFF


class NoMask(InvalidInput):
    """The file is sound, but its pixels are not class ids."""


class MaskPage(NamedTuple):
    """One mask of a file."""

    ids: NDArray  # (H,W), upright
    orientation: int = 1  # by which it was turned


def read_masks(data: str | bytes, name: str, flags: PixelFlags) -> Generator[MaskPage, None, None]:
    """Yield the masks of a path, or of a file's bytes: an image or a .npy array."""
    with blaming(name), open_data(data) as file:
        if (head := file.read(16)).startswith(np.lib.format.MAGIC_PREFIX):
            yield MaskPage(_checked(read_array(data, name), name))
            return
        file.seek(0)
        tiff, image = tiff_pages(file), open_image(file)
        numbers = [page.number for page in tiff] or frame_numbers(image)
        if len(numbers) > 1 and not flags.pages:
            raise NoMask(f"{name} has {len(numbers):,} pages or frames: give --pages all or first")
        for count, number in enumerate(numbers if flags.pages == "all" else numbers[:1]):
            image.seek(number)
            check_size(*image.size)
            if _is_lossy(image, head):
                raise NoMask(f"{name} is a lossy {image.format}, which blurs a mask's class ids")
            if tiff:
                _check_tiff(tiff[count], name)
            ids = _checked(_one_band(_bands(image, file), image.mode, name), name)
            if tiff:  # which Pillow turns as it loads it
                yield MaskPage(ids, tiff[count].orientation)
            else:
                yield MaskPage(upright_ids(ids, turn := orientation_of(image)), turn)


def upright_ids(ids: NDArray, orientation: int) -> NDArray:
    """Turn an (H,W) array as `pillow.upright` turns an image."""
    ids = ids.T if orientation >= 5 else ids
    return ids[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]


def _is_lossy(image: ImageFile.ImageFile, head: bytes) -> bool:
    if image.format == "WEBP":
        return not head.endswith(b"VP8L")
    return image.format in ("JPEG", "MPO", "AVIF") or "jpeg" in str(image.info.get("compression"))


def _check_tiff(page: TiffPage, name: str) -> None:
    if page.shift:
        raise NoMask(f"{name} is an ImageJ stack, whose further pages cannot be read as masks")
    if page.other_bands or (page.needs_unpacking and page.band_count > 1):
        raise NoMask(f"{name} has {page.band_count} bands, and a mask has one id for each pixel")


def _bands(image: ImageFile.ImageFile, file: BinaryIO) -> NDArray:
    """Return (H,W,C) samples as the file has them. Pillow stretches few levels to a full range."""
    if wide := wide_bands(image, file):
        opacity = [wide.alpha] if wide.alpha is not None and image.mode.endswith("A") else []
        return np.dstack([wide.colour, *opacity])
    codec, _, _, packing = image.tile[0] if image.tile else ("", 0, 0, "")
    highest = 0
    if bits := re.search(r"L;([24])", str(packing)):
        highest = (1 << int(bits[1])) - 1
    elif codec in ("ppm", "ppm_plain") and isinstance(packing, tuple):
        highest = packing[-1]
    samples = np.atleast_3d(np.asarray(image))
    if samples.dtype == bool:
        return np.asarray(samples.view(np.uint8) != 0, np.uint8)  # Pillow's true is the byte 255
    full = _HIGHEST_ID if image.mode == "I" else 255
    return np.rint(samples * (highest / full)).astype(np.uint16) if highest else samples


def _one_band(samples: NDArray, mode: str, name: str) -> NDArray:
    if mode.endswith("A") and samples.shape[2] > 1:
        if np.ptp(samples[..., -1]):
            raise NoMask(f"{name} has transparency, which may itself be the mask")
        samples = samples[..., :-1]
    if samples.shape[2] > 1 and (samples != samples[..., :1]).any():
        raise NoMask(f"{name} has colours, which say no class ids")
    return samples[..., 0]


def _checked(ids: NDArray, name: str) -> NDArray:
    if ids.ndim != 2 or ids.dtype.kind not in "biu":
        raise NoMask(
            f"{name} is {ids.dtype} {ids.shape}, not whole numbers with a height and width"
        )
    lowest, highest = int(ids.min()), int(ids.max())
    if lowest < 0 or highest > _HIGHEST_ID:
        raise NoMask(f"{name} has ids from {lowest:,} to {highest:,}, past 0 to {_HIGHEST_ID:,}")
    return ids.astype(np.uint8 if highest < 256 else np.uint16, copy=False)
