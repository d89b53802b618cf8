"""One image file as 8-bit grey or RGB: upright, and over white where it is transparent."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput

MAX_IMAGE_PIXELS = 100_000_000
# Pillow's 1 MiB refuses sound files with a large colour profile. Its 64 MiB for all text stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 << 20)

# By content, whatever the suffix. Pillow knows others, some of which start outside programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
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


def has_colour(data: str | bytes) -> bool:
    """Whether the file is in colour and can be decoded. A grey one costs only its header."""
    with suppress(BadImage), _opened(data, "") as image:
        palette = (image.getpalette() or []) if image.mode in ("P", "PA") else None
        if palette is not None:
            return not palette[0::3] == palette[1::3] == palette[2::3]
        # Pillow opens a 16-bit grey PNG with alpha as RGBA.
        if Image.getmodebase(image.mode) != "L" and not any(t[3] == "LA;16B" for t in image.tile):
            image.load()
            return True
    return False


def decode(data: str | bytes, name: str, mode: str) -> Image.Image:
    """Decode a path, or a file's bytes, as L or RGB. The name is for messages."""
    with _opened(data, name) as file:
        file.load()
        image = _eight_bits(file)
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        image = image if image.mode == mode else image.convert(mode)
        with suppress(Exception):  # unreadable EXIF is ignored
            if (turn := _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
                image = image.transpose(turn)
        return image


def as_levels(image: Image.Image) -> NDArray:
    """Return an L or RGB image as a CHW array."""
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def ignore_warnings() -> None:
    """Pillow warns of odd metadata, and of sizes under our own limit. Neither changes a level."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def _opened(data: str | bytes, name: str) -> Iterator[ImageFile.ImageFile]:
    Image.init()
    try:
        # Given a name, Pillow 13 maps a raw TIFF into memory, and scrambles one that is turned.
        file = io.BytesIO(data) if isinstance(data, bytes) else open(data, "rb")  # noqa: PTH123, SIM115
        with file, Image.open(file, formats=[f for f in _FORMATS if f in Image.OPEN]) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield image
    except MemoryError:
        raise  # it says nothing about the file
    except Exception as error:  # Pillow's decoders raise nearly every kind
        known = {
            UnidentifiedImageError: "it is no image",
            Image.DecompressionBombError: _TOO_LARGE,
        }
        cause = known.get(type(error)) or getattr(error, "strerror", None) or error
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
