"""A TIFF's pages, and every sample of one.

Pillow cannot open most TIFFs with further bands, and drops or misreads the low bytes of 16-bit
colour. So here it only decompresses the strips or tiles, as if their bytes were a grey image.
"""

import io
import re
import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import check_size, open_image
from batchwell_service.decoders.bands import Bands

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_CHANNELS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _PALETTE: 1, _CMYK: 4}  # the others have 3
_PREMULTIPLIED, _ALPHAS = 1, (1, 2, 999)  # of ExtraSamples. Corel Draw writes 999
_REDUCED_OR_MASK = 0b101  # of NewSubfileType
_GEO_TAGS = (33550, 33922, 34264, 34735, 42112)  # GeoTIFF's scale and place, and GDAL's metadata
_RAW = 1
# With LZW, Deflate, PackBits, Deflate's older number, LZMA and Zstandard.
_BYTE_CODECS = (_RAW, 5, 8, 32773, 32946, 34925, 50000)
_MAX_PAGE_BYTES = 2 << 30
_GROUP_BYTES = 32 << 20  # decompressed at a time, which stays under Pillow's limit on pixels
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class TiffPage:
    """One image of a TIFF. It lies `shift` bytes past where directory `number` says."""

    def __init__(
        self, file: BinaryIO, number: int, tags: ImageFileDirectory_v2, shift: int = 0
    ) -> None:
        self._file, self.number, self._tags, self.shift = file, number, tags, shift
        self._photometric = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
        self._bits = tags.get(Tag.BitsPerSample, (1,))[0]
        self.channels = _CHANNELS.get(self._photometric, 3)
        self.orientation: int = turn if (turn := tags.get(Tag.Orientation, 1)) in range(1, 9) else 1
        self.band_count = tags.get(Tag.SamplesPerPixel, 1)
        extras = tags.get(Tag.ExtraSamples, ())[: self.band_count - self.channels]
        kinds = dict(enumerate(extras, self.channels))
        self.alpha_band = next((band for band in kinds if kinds[band] in _ALPHAS), None)
        self._premultiplied = self.alpha_band and kinds[self.alpha_band] == _PREMULTIPLIED
        beyond = range(self.channels, self.band_count)
        self.other_bands = [band for band in beyond if band != self.alpha_band]
        self._is_map_with_alpha = bool(self.alpha_band) and any(tag in tags for tag in _GEO_TAGS)

    @property
    def is_grey(self) -> bool:
        return self._photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)

    @property
    def is_preview_or_mask(self) -> bool:
        marked = self._tags.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK
        return bool(marked or self._tags.get(Tag.SubfileType) == 2)

    @property
    def needs_unpacking(self) -> bool:
        """Whether it has more than Pillow gives, in a form that `unpack` reads."""
        return (
            bool(self._bits > 8 or self.other_bands or self._is_map_with_alpha or self.shift)
            and 8 <= self._bits <= 16
            and (self.is_grey or self._photometric in (_RGB, _CMYK))
            and self._tags.get(Tag.Compression, _RAW) in _BYTE_CODECS
            and self._tags.get(Tag.SampleFormat, (1,))[0] in (1, 2)
        )

    def as_stack(self) -> list["TiffPage"]:
        """Past 4 GiB, ImageJ writes one directory, and a stack's images one after the other."""
        tags = self._tags
        count = re.match(r"(?s)ImageJ=.*\nimages=(\d+)", str(tags.get(Tag.ImageDescription)))
        if not count or tags.get(Tag.Compression, _RAW) != _RAW:
            return [self]
        step = tags[Tag.ImageWidth] * tags[Tag.ImageLength] * self.band_count * self._bits // 8
        # Other programs copy the description when they save a single page.
        room = self._file.seek(0, io.SEEK_END) - tags[Tag.StripOffsets][0]
        if not 0 < int(count[1]) * step <= room:
            return [self]
        return [TiffPage(self._file, 0, tags, n * step) for n in range(int(count[1]))]

    def unpack(self) -> tuple[Bands, NDArray]:
        """Return its colours and alpha, and its other bands as (H,W,N)."""
        tags, samples = self._tags, self._samples()
        if samples.shape[2] < self.channels:
            raise ValueError("it has too few bands for its colours")
        colour = samples[..., : self.channels]
        highest = int(colour.max())
        if tags.get(Tag.SampleFormat, (1,))[0] == 2 and highest >> (self._bits - 1):
            raise ValueError("it holds negative numbers; save it with 8 or 16 unsigned bits")
        alpha = None if self.alpha_band is None else samples[..., self.alpha_band]
        others = samples[..., self.other_bands]
        # GDAL declares any fourth band alpha, even infrared. A map's true alpha is a mask.
        if self._is_map_with_alpha and alpha is not None and _is_mostly_translucent(alpha):
            alpha, others = None, samples[..., self.channels :]
        bands = Bands(
            colour,
            self._bits if self._bits < 16 else self._declared_bits(highest),
            alpha,
            bool(self._premultiplied),
            self._photometric == _WHITE_IS_ZERO,
            tags.get(Tag.Orientation, 1),
        )
        return bands, others

    def _declared_bits(self, highest: int) -> int | None:
        """Many writers put the image's own maximum in these tags. Only 2^n - 1 gives a depth."""
        for tag in (Tag.MaxSampleValue, Tag.SMaxSampleValue):
            top = np.max(self._tags.get(tag, 0))
            for bits in range(8, 16):
                if highest <= top == (1 << bits) - 1:
                    return bits
        return None

    def _samples(self) -> NDArray:
        """Return (H,W,bands) samples. A strip is a tile as wide as the image."""
        tags = self._tags
        width, height = tags[Tag.ImageWidth], tags[Tag.ImageLength]
        check_size(width, height)
        planes = self.band_count if tags.get(Tag.PlanarConfiguration) == 2 else 1
        tiled, bands = Tag.TileOffsets in tags, self.band_count // planes
        tile_width = tags[Tag.TileWidth] if tiled else width
        rows = tags[Tag.TileLength] if tiled else min(tags.get(Tag.RowsPerStrip, height), height)
        across, down = -(-width // tile_width), -(-height // rows)
        plane_rows = across * down * rows if tiled else height
        row_bytes = -(-tile_width * bands * self._bits // 8)
        if planes * plane_rows * row_bytes > _MAX_PAGE_BYTES:
            raise ValueError("its bands are past the limit of 2 GiB")
        offsets = tags[Tag.TileOffsets if tiled else Tag.StripOffsets]
        lengths = tags.get(Tag.TileByteCounts if tiled else Tag.StripByteCounts)
        if len(offsets) < planes * across * down:
            raise ValueError("some of its strips or tiles are missing")
        places = list(zip(offsets, lengths or [rows * row_bytes] * len(offsets), strict=True))
        found = []
        for plane in range(planes):
            own = places[plane * across * down : (plane + 1) * across * down]
            packed = np.concatenate(list(self._byte_rows(own, rows, plane_rows, row_bytes)))
            samples = self._numbers(packed, tile_width * bands).reshape(-1, tile_width, bands)
            if tags.get(Tag.Predictor) == 2 and tags.get(Tag.Compression, _RAW) != _RAW:
                samples = samples.cumsum(1, samples.dtype)
            if tiled:
                samples = samples.reshape(down, across, rows, tile_width, bands).swapaxes(1, 2)
            found.append(samples.reshape(-1, across * tile_width, bands)[:height, :width])
        return np.concatenate(found, 2)

    def _byte_rows(
        self, places: list[tuple[int, int]], rows: int, all_rows: int, row_bytes: int
    ) -> Iterator[NDArray]:
        """Yield the decompressed rows of some tiles, one tile under the other."""
        codec, step = self._tags.get(Tag.Compression, _RAW), 1 + _GROUP_BYTES // (rows * row_bytes)
        for start in range(0, len(places), step):
            tiles = [self._read(*place) for place in places[start : start + step]]
            height = min(len(tiles) * rows, all_rows - start * rows)
            if codec != _RAW:
                yield np.asarray(open_image(_grey_tiff(tiles, codec, rows, row_bytes, height)))
                continue
            data = b"".join(tile[: rows * row_bytes] for tile in tiles)
            if len(data) < height * row_bytes:
                raise ValueError("it is cut short")
            yield np.frombuffer(data, np.uint8, height * row_bytes).reshape(height, row_bytes)

    def _read(self, offset: int, length: int) -> bytes:
        self._file.seek(offset + self.shift)
        data = self._file.read(min(length, _MAX_PAGE_BYTES))
        return data.translate(_REVERSED_BITS) if self._tags.get(Tag.FillOrder) == 2 else data

    def _numbers(self, packed: NDArray, count: int) -> NDArray:
        """Return the `count` samples of each row of bytes."""
        if self._bits == 8:
            return packed
        if self._bits == 16:
            return packed.view("<u2" if self._tags.prefix == b"II" else ">u2").astype(np.uint16)
        # The others are packed with the highest bit first, so each lies within three bytes.
        byte, bit = np.divmod(np.arange(count, dtype=np.uint32) * self._bits, 8)
        wide = np.pad(packed, ((0, 0), (0, 2))).astype(np.uint32)
        window = wide[:, byte] << 16 | wide[:, byte + 1] << 8 | wide[:, byte + 2]
        numbers: NDArray = window >> (24 - self._bits - bit) & ((1 << self._bits) - 1)
        return numbers.astype(np.uint16)


def tiff_pages(file: BinaryIO) -> list[TiffPage]:
    """Return a TIFF's pages without its previews and masks, or nothing for another format."""
    file.seek(0)
    if (header := file.read(16))[:4] not in PREFIXES:
        return []
    header = header if header[2] == 43 else header[:8]  # 43 is BigTIFF
    offset, pages = ImageFileDirectory_v2(header).next, dict[int, TiffPage]()
    while offset and offset not in pages:
        file.seek(offset)
        (tags := ImageFileDirectory_v2(header)).load(file)
        pages[offset], offset = TiffPage(file, len(pages), tags), tags.next
    if len(every := list(pages.values())) == 1:
        return every[0].as_stack()
    return [page for page in every if not page.is_preview_or_mask] or every[:1]


def _is_mostly_translucent(alpha: NDArray) -> bool:
    return bool(((alpha > 0) & (alpha < alpha.max())).mean() > 0.5)


def _grey_tiff(strips: list[bytes], codec: int, rows: int, width: int, height: int) -> BinaryIO:
    """Return a file that declares these compressed strips to be 8-bit grey."""
    lengths = list(map(len, strips))
    *offsets, end = accumulate(lengths, initial=8)
    count = len(strips)  # a lone value stands in its entry, and a list after the strips
    entries = [
        (Tag.ImageWidth, 1, width),
        (Tag.ImageLength, 1, height),
        (Tag.BitsPerSample, 1, 8),
        (Tag.Compression, 1, codec),
        (Tag.PhotometricInterpretation, 1, _BLACK_IS_ZERO),
        (Tag.StripOffsets, count, end if count > 1 else offsets[0]),
        (Tag.RowsPerStrip, 1, rows),
        (Tag.StripByteCounts, count, end + 4 * count if count > 1 else lengths[0]),
    ]
    parts = [
        struct.pack("<4sI", b"II*\0", end + 8 * count),
        *strips,
        struct.pack(f"<{2 * count}IH", *offsets, *lengths, len(entries)),
        *(struct.pack("<HHII", tag, 4, length, value) for tag, length, value in entries),
        bytes(4),
    ]
    return io.BytesIO(b"".join(parts))
