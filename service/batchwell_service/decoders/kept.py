"""Decodes a kept file to exactly the levels that Pillow gave at import.

Import tries `jpeg`, then libjpeg-turbo, and notes the first that agrees with Pillow. Neither does
for CMYK, or where EXIF turns the image. Such files, and every other format, stay with Pillow.
"""

import hashlib
import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import PIL
import simplejpeg

from batchwell._core import pillow
from batchwell._core.arrays import NDArray
from batchwell.errors import BatchwellError
from batchwell_service.decoders.jpeg.window import decode_window, find_entry_points
from batchwell_service.store.columns.image import KeptFile
from batchwell_service.store.columns.packed import Decoder
from batchwell_service.store.stored_array import read_only

# What a decoder holds for each pixel. libjpeg-turbo has the RGB result, and for a file of several
# scans two bytes for each coefficient. Pillow took 24 bytes for a turned WebP with transparency.
WORKING_BYTES = {
    Decoder.NONE: 0,
    Decoder.JPEG: 3,
    Decoder.PROGRESSIVE_JPEG: 9,
    Decoder.PILLOW: 28,
    Decoder.CONVERTED: 28,
}

_SEGMENTS_BEFORE_FRAME = {0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # tables, comments, metadata
_BASELINE_FRAME, _START_OF_SCAN = b"\xff\xc0", b"\xff\xda"

_ENTRY_SHARE = 0.045  # of a file's size, for its entry points

_PROBES = Path(__file__).parent / "probes"
_PINNED = "1e64fdd28a0d18cd5afae92d6284d5355c81824735d90227433503d12310eb3b"


def decode_jpeg(
    data: bytes | NDArray, channels: int, out: NDArray | None = None, strict: bool = True
) -> NDArray:
    """Return (H,W,C) levels, in `out` if it is given. It runs without the GIL."""
    exact = {"fastdct": False, "fastupsample": False}
    levels: NDArray = simplejpeg.decode_jpeg(
        data, "RGB" if channels == 3 else "GRAY", **exact, buffer=out, strict=strict
    )
    return levels


def decode_jpeg_down_to(
    bottom: int, data: NDArray, channels: int, out: NDArray | None = None
) -> NDArray:
    """Return at least the rows above `bottom`. It may change `data`.

    A baseline file is given a smaller height in its header, so that the decoder stops early. That
    alters only the last row that it makes, whose chroma would be blended with the next one's.
    """
    header, at = data.data, _frame_start(data.data)
    if header[at : at + 2] == _BASELINE_FRAME:
        height = min(int.from_bytes(header[at + 5 : at + 7], "big"), (bottom + 2 + 15) // 16 * 16)
        header[at + 5 : at + 7] = height.to_bytes(2, "big")
    return decode_jpeg(data, channels, out, strict=False)  # it would object to the rest of the file


def _frame_start(header: memoryview) -> int:
    at = 2
    while at + 7 < len(header) and header[at] == 0xFF and header[at + 1] in _SEGMENTS_BEFORE_FRAME:
        at += 2 + int.from_bytes(header[at + 2 : at + 4], "big")
    return at


def decode_with_pillow(data: bytes, channels: int) -> NDArray:
    """Return (H,W,C) levels."""
    return np.atleast_3d(np.asarray(pillow.decode(data, "it", "RGB" if channels == 3 else "L")))


def decode_converted(data: bytes, channels: int) -> NDArray:
    """Return the (H,W,C) levels that torchvision's `ImageFolder` has."""
    with pillow.blaming("it"), pillow.open_image(io.BytesIO(data)) as image:
        return np.atleast_3d(np.asarray(image.convert("RGB" if channels == 3 else "L")))


WITH_PILLOW: dict[int, Callable[[bytes, int], NDArray]] = {
    Decoder.PILLOW: decode_with_pillow,
    Decoder.CONVERTED: decode_converted,
}


def kept_as(
    data: bytes, levels: NDArray, pixels: NDArray, otherwise: Decoder = Decoder.PILLOW
) -> KeptFile:
    """Return what it takes to get an image back from its file. It is given as CHW and as HWC."""
    entries = _checked_entry_points(data, levels)
    decoder = Decoder.JPEG if entries else _choose_decoder(data, pixels, otherwise)
    return KeptFile(data, decoder, zlib.crc32(pixels.data), entry_points=entries)


def _checked_entry_points(data: bytes, levels: NDArray) -> bytes:
    """They are kept only if decoding from them gives every one of the levels.

    `verify` reads such a file with libjpeg-turbo, which must find no fault with it. That is asked
    here about the header, and `find_entry_points` takes only a flawless scan and end.
    """
    try:
        simplejpeg.decode_jpeg_header(data, strict=True)
    except (ValueError, KeyError):  # the second is for a subsampling that it has no name for
        return b""
    file, (_, height, width) = np.frombuffer(data, np.uint8), levels.shape
    entries = read_only(find_entry_points(file, int(_ENTRY_SHARE * len(data)) // 8 - 2))
    whole, ours = np.array((0, height, 0, width)), np.empty(levels.shape, np.uint8)
    agrees = decode_window(file, entries, whole, ours) and np.array_equal(ours, levels)
    return entries.tobytes() if agrees else b""


def _choose_decoder(data: bytes, pixels: NDArray, otherwise: Decoder) -> Decoder:
    """Return the fastest decoder that gives these levels for a file."""
    with suppress(ValueError):  # not a JPEG, or one that libjpeg-turbo finds fault with
        if np.array_equal(decode_jpeg(data, pixels.shape[2]), pixels):
            scans = data.count(_START_OF_SCAN, _frame_start(memoryview(data)))
            return Decoder.PROGRESSIVE_JPEG if scans > 1 else Decoder.JPEG
    return otherwise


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
