"""Decodes a kept file to exactly the levels that Pillow gave at import.

Import decodes each JPEG with libjpeg-turbo too, and notes whether the two agree. They do not for
CMYK, or where EXIF turns the image. Such files, and every other format, stay with Pillow.
"""

import hashlib
import io
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import PIL
import simplejpeg
from PIL import Image

from batchwell._protocol.wire import Array
from batchwell.errors import BatchwellError
from batchwell_service.decoders import pillow
from batchwell_service.store.packed import Decoder

# What a decoder holds for each pixel. libjpeg-turbo has the RGB result, and for a progressive file
# two bytes for each coefficient. Pillow has up to five copies of four bytes.
WORKING_BYTES = {Decoder.NONE: 0, Decoder.JPEG: 3, Decoder.PROGRESSIVE_JPEG: 9, Decoder.PILLOW: 20}

_PROBES = Path(__file__).parent / "probes"
_PINNED = "1e64fdd28a0d18cd5afae92d6284d5355c81824735d90227433503d12310eb3b"


def decode_jpeg(data: bytes | Array, channels: int, out: Array | None = None) -> Array:
    """Return (H,W,C) levels, in `out` if it is given. It runs without the GIL."""
    colours = "RGB" if channels == 3 else "GRAY"
    levels: Array = simplejpeg.decode_jpeg(
        data, colours, fastdct=False, fastupsample=False, buffer=out
    )
    return levels


def decode_with_pillow(data: bytes, channels: int) -> Array:
    """Return (H,W,C) levels."""
    return np.atleast_3d(np.asarray(pillow.decode(data, "it", "RGB" if channels == 3 else "L")))


def choose_decoder(data: bytes, levels: Array) -> Decoder:
    """Return the fastest decoder that gives these CHW levels for a file."""
    with suppress(ValueError):  # not a JPEG, or one that libjpeg-turbo finds fault with
        if np.array_equal(decode_jpeg(data, len(levels)), levels.transpose(1, 2, 0)):
            progressive = Image.open(io.BytesIO(data), formats=["JPEG"]).info.get("progressive")
            return Decoder.PROGRESSIVE_JPEG if progressive else Decoder.JPEG
    return Decoder.PILLOW


@cache
def decoder_fault() -> str | None:
    """Say why files cannot be kept or served here, unless both decoders give the pinned bits."""
    files = [path.read_bytes() for path in sorted(_PROBES.glob("*.jpg"))]
    for name, decode in (
        (f"simplejpeg {simplejpeg.__version__}", decode_jpeg),
        (f"Pillow {PIL.__version__}", decode_with_pillow),
    ):
        with suppress(ValueError, BatchwellError):
            levels = b"".join(decode(data, 3).tobytes() for data in files)
            if hashlib.sha256(levels).hexdigest() == _PINNED:
                continue
        return (
            f"{name} does not decode JPEG to the bits that batchwell pins: install its wheel from "
            "PyPI, or import the images as pixels, with --ops or --size"
        )
    return None
