"""One image file as 8-bit grey or RGB: upright, and over white where it is transparent.

Stores hold the CRCs of what `decode` gave for their kept files, so its levels must never change.
"""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from batchwell._core.arrays import NDArray
from batchwell.errors import BatchwellError, InvalidInput

MAX_IMAGE_PIXELS = 100_000_000
# Pillow's 1 MiB refuses sound files with a large colour profile. Its 64 MiB for all text stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 << 20)

# By content, whatever the suffix. Pillow knows others, some of which start outside programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
OTHER_IMAGES = {
    "HEIC": rb".{4}ftyp(?!avi)(.{4}){0,6}(hei[cxms]|hev[cx])",
    "JPEG 2000": rb".{4}jP  |\xff\x4f\xff\x51",
    "JPEG XL": rb".{4}JXL |\xff\x0a",
    "DICOM": rb".{128}DICM",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Photoshop": rb"8BPS",
}
_DOCUMENTS = {
    "PDF": rb"%PDF",
    "SVG": rb".*<svg",
    "HTML": rb"(?i)\s*<(!doctype html|html)",
    "Git LFS pointer": rb"version https://git-lfs",
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it is past the limit of {MAX_IMAGE_PIXELS:,} pixels"


class BadImage(InvalidInput):
    """A file that `--skip-bad` leaves out."""


def decode(data: bytes, name: str, mode: str) -> Image.Image:
    """Decode a file's first page as L or RGB. The name is for messages."""
    with blaming(name), open_image(io.BytesIO(data)) as file:
        return decode_page(file, mode)


def decode_page(file: ImageFile.ImageFile, mode: str) -> Image.Image:
    """Decode the page that an open file is at. The result may be that file itself."""
    check_size(*file.size)
    file.load()
    image = over_white(_eight_bits(file), mode)
    with suppress(Exception):  # unreadable EXIF is ignored
        image = upright(image, file.getexif().get(ExifTags.Base.Orientation, 1))
    return image


def over_white(image: Image.Image, mode: str) -> Image.Image:
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def orientation_of(image: Image.Image) -> int:
    """Return how EXIF says to turn an image, or 1."""
    with suppress(Exception):
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
            return int(orientation)
    return 1


def as_levels(image: Image.Image) -> NDArray:
    """Return an L or RGB image as a CHW array."""
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def ignore_warnings() -> None:
    """Pillow warns of odd metadata, and of sizes under our own limit. Neither changes a level."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """It takes no path: given one, Pillow 13 maps a raw TIFF, and scrambles one that is turned."""
    Image.init()
    try:
        image = Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN])
    except UnidentifiedImageError:
        file.seek(0)
        head = file.read(512)
        for kind, signature in (OTHER_IMAGES | _DOCUMENTS).items():
            if re.match(signature, head, re.DOTALL):
                raise ValueError(f"its format is {kind}, not one such as JPEG or PNG") from None
        raise ValueError("it is no image, or one of an unknown format") from None
    check_size(*image.size)
    return image


def check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise ValueError(_TOO_LARGE)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn what a decoder raises into `BadImage`."""
    try:
        yield
    except (MemoryError, BatchwellError):
        raise  # the first says nothing about the file, and the second has said it all
    except Image.DecompressionBombError:
        raise BadImage(f"{name} cannot be read: {_TOO_LARGE}") from None
    except Exception as error:  # Pillow's decoders raise nearly every kind
        cause = getattr(error, "strerror", None) or error
        raise BadImage(f"{name} cannot be read: {cause}") from None


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip wide grey levels at 255. It takes the high byte of wide colour ones."""
    if not image.mode.startswith(("I", "F")):
        return image
    wide = np.asarray(image)
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
    if image.mode == "F" or bits > 16 or wide.min() < 0 or wide.max() > 0xFFFF:
        raise ValueError("it holds floats or 32-bit numbers; save it with 8 or 16 bits")
    levels = (wide >> 8).astype(np.uint8)
    if "transparency" in image.info:
        levels[wide == image.info["transparency"]] = 255
    return Image.fromarray(levels)
