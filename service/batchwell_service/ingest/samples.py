"""Decodes one sample: its image and its partners, shaped alike. This runs in the workers."""

import io
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import BadImage, as_levels, blaming, upright
from batchwell._core.schema import IMAGE
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.decoders.kept import kept_as
from batchwell_service.decoders.masks import MaskPage, NoMask, read_masks, upright_ids
from batchwell_service.decoders.npy import read_array
from batchwell_service.decoders.pages import Page, PixelFlags, read_pages
from batchwell_service.ingest.columns.rows import ImageValue, MaskValue
from batchwell_service.ingest.shaping import Shaping
from batchwell_service.ingest.source.contents import Encoded, Partner
from batchwell_service.store.columns.image import KeptFile

_MAX_FILE_LEVELS = 1 << 30  # all the pages of a file are held at once
_SMALLEST_MAP = 8  # an array with shorter sides is more likely boxes or points

Value = ImageValue | MaskValue | NDArray
Size = tuple[int, int]  # width, height


class Rules(NamedTuple):
    """How an import decodes."""

    shaping: Shaping
    flags: PixelFlags
    modes: Mapping[str, str]  # L or RGB, for each column of images
    kept: Collection[str]  # the columns whose files are kept, even if the image's are not


class Decoded(NamedTuple):
    """A sample's image, and the values of its partners."""

    image: ImageValue
    name: str
    size: Size  # upright, before it was shaped
    orientation: int
    partners: dict[str, Value]

    @property
    def nbytes(self) -> int:
        return sum(numbers_of(each).nbytes for each in (self.image, *self.partners.values()))


def numbers_of(value: Value) -> NDArray:
    return value[0] if isinstance(value, tuple) else value


def decode_sample(file: Encoded, rules: Rules) -> list[Decoded]:
    """Return a sample for each page that is taken."""
    pages, nbytes = [], 0
    with closing(_pages(file, IMAGE, rules)) as found:
        for page in found:
            image = _image(page, rules.shaping, rules.shaping.keep_files, file)
            pages.append(Decoded(image, page.name, page.image.size, page.orientation, {}))
            if (nbytes := nbytes + image.levels.nbytes) > _MAX_FILE_LEVELS:
                raise TooLarge(
                    f"{file.name}'s pages are past the limit of 1 GiB of levels: split the file, "
                    "or shrink them with --size"
                )
    for column, partner in file.others.items():
        if isinstance(partner, Partner):
            _add_partner(pages, column, partner, rules)
    return pages


def _add_partner(samples: list[Decoded], column: str, partner: Partner, rules: Rules) -> None:
    keep = rules.shaping.keep_files or column in rules.kept
    parts: Generator[Page | MaskPage | NDArray, None, None]
    if partner.kind == "image":
        parts = _pages(partner, column, rules)
    elif partner.kind == "mask":
        parts = read_masks(partner.data, partner.name, rules.flags)
    else:
        parts = (read_array(partner.data, partner.name) for _ in range(1))
    try:
        with closing(parts):
            for sample, part in zip_longest(samples, parts):
                if sample is None or part is None:
                    raise BadImage(
                        f"{partner.name} lacks a page or frame for each of its image's "
                        f"{len(samples):,}, or has more, which --pages first would leave out"
                    )
                shaping = rules.shaping.fitted(*sample.size)
                if isinstance(part, Page):
                    value: Value = _image(_beside(sample, part, shaping), shaping, keep, partner)
                elif isinstance(part, MaskPage):
                    value = _mask(sample, part.ids, part.orientation, partner.name, shaping)
                else:
                    value = _array(sample, np.asarray(part), partner.name, shaping)
                sample.partners[column] = value
    except NoMask as error:
        pattern = "masks" if "masks" in partner.name.split("/") else "PATTERN"
        raise InvalidInput(
            f"{error}. Save each mask as a palette or grey PNG of its ids, keep the files as they "
            "are with --column NAME=SUBPATH:image (or :array), or leave them out with "
            f"--exclude {pattern}"
        ) from None


def _pages(file: Encoded | Partner, column: str, rules: Rules) -> Generator[Page, None, None]:
    data = file.data
    # Read once, so that what is kept is what was decoded.
    if isinstance(data, str) and (rules.shaping.keep_files or column in rules.kept):
        with blaming(file.name):
            data = Path(data).read_bytes()
    return read_pages(data, file.name, rules.modes[column], rules.flags)


def _image(page: Page, shaping: Shaping, keep: bool, file: Encoded | Partner) -> ImageValue:
    levels, kept = as_levels(page.image), None
    if keep:
        levels, kept = np.ascontiguousarray(levels), kept_file(page, levels)
        kept = kept._replace(path=_place_of(file, page)) if shaping.in_place else kept
    else:
        levels = shaping.apply(levels, page.name)
    return ImageValue(levels, kept, page.highest, page.flags)


def _place_of(file: Encoded | Partner, page: Page) -> str:
    if not isinstance(file.data, str):
        raise InvalidInput(f"--in-place: {file.name} is no file of its own: leave the flag out")
    if not isinstance(page.file, bytes):
        raise InvalidInput(
            f"--in-place: {page.name} has to be converted before it can be served: save it as a "
            "plain 8-bit image, or leave the flag out"
        )
    return str(Path(file.data).absolute())


def kept_file(page: Page, levels: NDArray) -> KeptFile:
    """Where the service would read the file otherwise, a PNG of the levels takes its place."""
    pixels = np.ascontiguousarray(levels.transpose(1, 2, 0))
    if not isinstance(data := page.file, bytes):
        bare = Image.frombytes(page.image.mode, page.image.size, pixels.tobytes())  # no metadata
        bare.save(png := io.BytesIO(), "PNG", compress_level=1)
        data = png.getvalue()
    return kept_as(data, levels, pixels)


def _beside(sample: Decoded, page: Page, shaping: Shaping) -> Page:
    """A second image may have any size, as long as no step goes by pixels."""
    if (turn := _turn(sample, page.image.size, page.orientation, page.name)) > 1:
        page = page._replace(image=upright(page.image, turn), file=None)
    if page.image.size != sample.size and shaping.counts_pixels:
        raise InvalidInput(
            f"{_sizes(sample, page.image.size, page.name)}, so a crop or --ops would not treat "
            "them alike: give only --size, or bring them to one size"
        )
    return page


def _mask(sample: Decoded, ids: NDArray, own: int, name: str, shaping: Shaping) -> MaskValue:
    ids = upright_ids(ids, _turn(sample, (ids.shape[1], ids.shape[0]), own, name))
    if (size := (ids.shape[1], ids.shape[0])) != sample.size:
        if not _in_proportion(size, sample.size):
            raise BadImage(_sizes(sample, size, name))
        if not shaping.size or shaping.counts_pixels:
            raise BadImage(f"{_sizes(sample, size, name)}, which --size N alone would even out")
    return MaskValue(shaping.apply_to_mask(ids, name))


def _array(sample: Decoded, array: NDArray, name: str, shaping: Shaping) -> NDArray:
    """An array stays as it is. So a map of its image, such as depth or a latent, must still fit."""
    (width, height), after = sample.size, sample.image.levels.shape[1:]
    for rows, columns in pairwise(array.shape):
        if min(rows, columns) < _SMALLEST_MAP or rows * width != columns * height or height % rows:
            continue
        is_cut = shaping.counts_pixels or after[0] * width != after[1] * height
        if is_cut or (rows == height and after != (height, width)):
            raise InvalidInput(
                f"{name} of shape {array.shape} looks like a map of {sample.name}, and would no "
                "longer match it: import without --size, --crop and --ops"
            )
    return array


def _turn(sample: Decoded, size: Size, own: int, name: str) -> int:
    """Return the orientation that a partner needs. Some tools draw on the image as it is stored,
    and others on the upright one, so only the shape can tell.
    """
    if sample.orientation == 1 or own > 1:
        return 1
    stored = sample.size[::-1] if sample.orientation >= 5 else sample.size
    if (fits_stored := _in_proportion(size, stored)) and _in_proportion(size, sample.size):
        raise BadImage(
            f"EXIF turns {sample.name}, and nothing says whether {name} is turned already (save "
            "both upright, or with one orientation)"
        )
    return sample.orientation if fits_stored else 1


def _in_proportion(one: Size, other: Size) -> bool:
    """Whether the smaller is the larger scaled down, but for its rounding."""
    if sorted(one) == sorted(other):
        return one == other
    return abs(one[0] * other[1] - one[1] * other[0]) < max(*one, *other)


def _sizes(sample: Decoded, size: Size, name: str) -> str:
    return "{} is {}x{}, and {} is {}x{}".format(name, *size, sample.name, *sample.size)
