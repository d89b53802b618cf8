"""All the bits of a 16-bit PNG, PGM or PPM. Of colours, Pillow gives only the high byte."""

import io
import re
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, ImageFile

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import open_image
from batchwell_service.decoders.bands import Bands


def wide_bands(image: ImageFile.ImageFile, file: BinaryIO) -> Bands | None:
    """Return the bands of a page that is not yet loaded, or None if Pillow's levels are right.

    They are right for a PPM with a lower maxval and for a deep AVIF, which it scales.
    """
    if image.format not in ("PNG", "PPM"):
        return None
    codec, _, offset, packing = image.tile[0]
    if image.format == "PNG":
        return _png(image, file, str(packing)) if str(packing).endswith(";16B") else None
    if packing not in ("I;16B", ("L", 0xFFFF), ("RGB", 0xFFFF)):
        return None
    shape = (image.height, image.width, len(image.getbands()))
    count = shape[0] * shape[1] * shape[2]
    file.seek(offset)
    if codec == "ppm_plain":
        samples = np.array(re.sub(rb"#.*", b"", file.read()).split()[:count]).astype(np.uint16)
    else:
        samples = np.frombuffer(file.read(2 * count), ">u2")
    if len(samples) < count:
        raise ValueError("it is cut short")
    return Bands(samples.reshape(shape), None)


def _png(image: ImageFile.ImageFile, file: BinaryIO, packing: str) -> Bands:
    if packing == "I;16B":
        samples = np.atleast_3d(np.asarray(image)).astype(np.uint16)
    elif image.tell():
        raise ValueError("only the first frame of a 16-bit colour animation can be decoded")
    elif packing == "LA;16B":
        samples = _unpacked(file, "RGBA").view(">u2")
    else:  # unpacked in the other byte order, the high bytes are the low ones
        high, low = np.asarray(image), _unpacked(file, packing.replace("16B", "16L"))
        samples = high.astype(np.uint16) << 8 | low
    channels = 1 if samples.shape[2] < 3 else 3
    colour, alpha = samples[..., :channels], None
    if samples.shape[2] > channels:
        alpha = samples[..., channels]
    elif "transparency" in image.info:
        alpha = (colour != image.info["transparency"]).any(2) * np.uint16(0xFFFF)
    orientation = 1
    with suppress(Exception):  # unreadable EXIF is ignored
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    bits = 16 if _is_scaled_up(colour, _significant_bits(file)) else None
    return Bands(colour, bits, alpha, orientation=orientation)


def _unpacked(file: BinaryIO, packing: str) -> NDArray:
    image: Any = open_image(file)
    image.tile = [tile._replace(args=packing) for tile in image.tile]
    return np.asarray(image)


def _significant_bits(file: BinaryIO) -> int:
    """Return what the sBIT chunk says of the first band. Pillow passes over it."""
    position = file.tell()
    file.seek(8)
    while (header := struct.unpack(">I4s", file.read(8)))[1] not in (b"sBIT", b"IDAT"):
        file.seek(header[0] + 4, io.SEEK_CUR)
    bits = file.read(1)[0] if header[1] == b"sBIT" else 16
    file.seek(position)
    return bits


def _is_scaled_up(colour: NDArray, bits: int) -> bool:
    """sBIT means that levels of so many bits were scaled up to 16. Some writers omit the scaling.

    A scaled image, however dark, has in its low bits zeros, or about its high bits once more.
    """
    if not 0 < bits < 16:
        return False
    low_bits = colour & (0xFFFF >> bits)
    return bool(colour.max() >> bits or (low_bits <= (colour >> bits) + 1).all())
