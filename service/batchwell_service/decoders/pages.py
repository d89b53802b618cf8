"""What import reads from an image file. It refuses to drop pages, bands or bits unasked."""

import io
import re
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from batchwell._core.pillow import BadImage, blaming, decode_page, open_image, orientation_of
from batchwell.errors import InvalidInput
from batchwell_service.decoders.bands import Bands
from batchwell_service.decoders.jpeg_end import with_end_marker
from batchwell_service.decoders.sixteen_bits import wide_bands
from batchwell_service.decoders.tiff import TiffPage, tiff_pages

_MOST_MARKED = 0.02  # of an image's levels


class PixelFlags(NamedTuple):
    """`--bits`, `--pages` and `--drop-bands`."""

    bits: int | None = None
    pages: Literal["first", "all"] | None = None
    drop_bands: bool = False


class Page(NamedTuple):
    """One image of a file."""

    image: Image.Image  # L or RGB. It may be the open file, which the next page overwrites
    name: str
    file: str | bytes | None = None  # one that `pillow.decode` gives this image for
    highest: int | None = None  # its highest level, if it was taken for 16 bits on no one's word
    flags: tuple[str, ...] = ()  # the fields of `PixelFlags` that decided something
    orientation: int = 1  # by which it was turned


def read_pages(
    data: str | bytes, name: str, mode: str, flags: PixelFlags
) -> Generator[Page, None, None]:
    """Yield the images of a path, or of a file's bytes, as L or RGB."""
    with blaming(name), open_data(data) as file:
        tiff = tiff_pages(file)
        image = None if tiff else open_image(file)
        joined = joined_images(image, file) if image else []
        numbers = frame_numbers(image) if image and not joined else [*range(len(tiff or joined))]
        if len(numbers) > 1 and not flags.pages:
            raise InvalidInput(
                f"{name} has {len(numbers):,} pages or frames: give --pages all to make each a "
                "sample with the file's label, or --pages first to leave out the others"
            )
        for count, number in enumerate(numbers if flags.pages == "all" else numbers[:1], 1):
            several = len(numbers) > 1
            title = f"{name}, page {count}" if several and flags.pages == "all" else name
            if tiff and tiff[number].needs_unpacking:
                page = _unpacked(tiff[number], title, mode, flags)
            elif tiff:
                image = image or open_image(file)
                page = _tiff_page(image, tiff[number], data, title, mode, flags)
            elif joined:
                file.seek(joined[number].start)
                part = io.BytesIO(file.read(len(joined[number])))
                page = _frame(image := open_image(part), part, data, title, mode, flags)
            elif image:
                image.seek(number)
                page = _frame(image, file, data, title, mode, flags)
            turn = orientation_of(image) if image and not tiff else tiff[number].orientation
            page = page._replace(orientation=turn)
            yield page._replace(file=None, flags=(*page.flags, "pages")) if several else page


def has_colour(data: str | bytes, name: str, flags: PixelFlags) -> bool:
    """Whether the file is in colour and can be decoded. A grey one costs only its header."""
    with suppress(BadImage):
        with blaming(name), open_data(data) as file:
            declared = _declares_colour(file, flags.pages == "all")
        if declared is not False:
            with closing(read_pages(data, name, "RGB", flags)) as pages:
                return any(declared or np.ptp(np.asarray(page.image), 2).any() for page in pages)
    return False


def _declares_colour(file: BinaryIO, all_pages: bool) -> bool | None:
    """Return None if only the pixels can tell, since each frame may bring a palette."""
    pages = tiff_pages(file)[: None if all_pages else 1]
    if pages and all(page.is_grey for page in pages):
        return False
    if any(page.channels > 1 for page in pages):
        return True
    image = open_image(file)
    if all_pages and (len(pages) > 1 or (image.format == "GIF" and frame_numbers(image)[1:])):
        return None
    if all_pages and joined_images(image, file):
        return None
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return not palette[0::3] == palette[1::3] == palette[2::3]
    # Pillow opens a 16-bit grey PNG with alpha as RGBA.
    return Image.getmodebase(image.mode) != "L" and all(t[3] != "LA;16B" for t in image.tile)


def open_data(data: str | bytes) -> BinaryIO:
    return io.BytesIO(data) if isinstance(data, bytes) else Path(data).open("rb")


def frame_numbers(image: Any) -> list[int]:
    if image.format != "MPO":
        return list(range(getattr(image, "n_frames", 1)))
    # A camera's JPEG may also hold previews, or maps of depth or gain. Stereo views are frames.
    kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002]]
    return [n for n, kind in enumerate(kinds) if n == 0 or kind.startswith("Multi-Frame")]


def joined_images(image: Any, file: BinaryIO) -> list[range]:
    """Return the bytes of each image of a binary PPM, PGM or PBM that has several, end to end."""
    spans, start = list[range](), 0
    while image.format == "PPM" and image.tile[0][0] != "ppm_plain":
        wide = image.mode == "I" or (image.tile[0][0] == "ppm" and image.tile[0][3][-1] > 255)
        row = -(-image.width // 8) if image.mode == "1" else image.width * len(image.getbands())
        spans.append(range(start, end := start + image.tile[0][2] + image.height * (row << wide)))
        file.seek(end)
        if not (magic := re.search(rb"^\s*(P[4-6]\s)", head := file.read(4096))):
            break
        start, image = end + magic.start(1), open_image(io.BytesIO(head[magic.start(1) :]))
    return spans if len(spans) > 1 else []


def _frame(
    image: ImageFile.ImageFile,
    file: BinaryIO,
    data: str | bytes,
    name: str,
    mode: str,
    flags: PixelFlags,
) -> Page:
    if bands := wide_bands(image, file):
        return _narrowed(bands, name, mode, flags.bits)
    try:
        return Page(decode_page(image, mode), name, data)
    except OSError:
        file.seek(0)
        if image.tell() or not (whole := with_end_marker(file.read())):
            raise
        return Page(decode_page(open_image(io.BytesIO(whole)), mode), name, whole)


def _tiff_page(
    image: ImageFile.ImageFile,
    page: TiffPage,
    data: str | bytes,
    name: str,
    mode: str,
    flags: PixelFlags,
) -> Page:
    """Read a page through Pillow. Any other bands cannot be seen, so they count as data."""
    if page.shift:
        raise ValueError("only the first page of this ImageJ stack can be decoded")
    image.seek(page.number)
    if not page.other_bands:
        return Page(decode_page(image, mode), name, None if page.number else data)
    _check_dropping(page, name, flags)
    if page.alpha_band is None and image.mode == "RGBA":  # Pillow's guess at a fourth band
        return Page(image.convert(mode), name, flags=("drop_bands",))
    return Page(decode_page(image, mode), name, flags=("drop_bands",))


def _unpacked(page: TiffPage, name: str, mode: str, flags: PixelFlags) -> Page:
    bands, others = page.unpack()
    if drops_data := bool((others != others[0, 0]).any()):  # a band of one value is padding
        _check_dropping(page, name, flags)
    found = _narrowed(bands, name, mode, flags.bits)
    return found._replace(flags=(*found.flags, "drop_bands")) if drops_data else found


def _check_dropping(page: TiffPage, name: str, flags: PixelFlags) -> None:
    if not flags.drop_bands:
        kept = "the first" if page.channels == 1 else f"the first {page.channels}"
        raise InvalidInput(
            f"{name} has {page.band_count} bands, and not all are colour or alpha: give "
            f"--drop-bands to keep only {kept}, or save the bands that you want as grey or RGB"
        )


def _narrowed(bands: Bands, name: str, mode: str, bits: int | None) -> Page:
    if bands.bits:
        return Page(bands.as_image(bands.bits, mode), name)
    # A camera marks a few hot or dead pixels with 65,535, whatever its depth.
    marked = bands.colour == 0xFFFF
    highest = int(bands.colour.max(where=~marked | (marked.mean() > _MOST_MARKED), initial=0))
    if not bits:
        return Page(bands.as_image(16, mode), name, highest=highest)
    if highest >> bits:
        raise InvalidInput(
            f"{name} has the level {highest:,}, which is past --bits {bits}: give --bits "
            f"{highest.bit_length()} or more"
        )
    clipped = bands._replace(colour=np.minimum(bands.colour, (1 << bits) - 1))
    return Page(clipped.as_image(bits, mode), name, flags=("bits",))
