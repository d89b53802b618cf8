"""Writes the TIFFs and PNGs that Pillow cannot: 16-bit colour, further bands, planes and tiles."""

import struct
import zlib

import numpy as np
from PIL.ExifTags import Base as Tag


def tiff(samples, order="<", planar=False, tile=None, deflate=False, bits=None, **tags):
    """Return a file of (H,W,bands) samples, in strips of two rows. Deflate has a predictor."""
    height, width, bands = samples.shape
    bits, (rows, columns) = bits or 8 * samples.itemsize, tile or (2, width)
    if tile:
        samples = np.pad(samples, ((0, -height % rows), (0, -width % columns), (0, 0)))
    blocks = []
    for plane in np.split(samples, bands if planar else 1, 2):
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                block = plane[top : top + rows, left : left + columns].copy()
                if deflate:
                    block[:, 1:] = np.diff(block, axis=1)
                data = block.astype(block.dtype.newbyteorder(order)).tobytes()
                if bits % 8:
                    digits = block.reshape(len(block), -1, 1) >> np.arange(bits)[::-1] & 1
                    data = np.packbits(digits.reshape(len(block), -1), 1).tobytes()
                blocks.append(zlib.compress(data) if deflate else data)
    lengths, kind = list(map(len, blocks)), "Tile" if tile else "Strip"
    fields = {
        "ImageWidth": width,
        "ImageLength": height,
        "BitsPerSample": [bits] * bands,
        "Compression": 8 if deflate else 1,
        "Predictor": 2 if deflate else 1,
        "PhotometricInterpretation": 2 if bands > 2 else 1,
        "SamplesPerPixel": bands,
        "PlanarConfiguration": 2 if planar else 1,
        f"{kind}Offsets": np.cumsum([8, *lengths[:-1]]),
        f"{kind}ByteCounts": lengths,
        **({"TileLength": rows, "TileWidth": columns} if tile else {"RowsPerStrip": rows}),
        **tags,
    }
    body, directory = b"".join(blocks), struct.pack(f"{order}H", len(fields))
    for name in sorted(fields, key=lambda name: Tag[name]):
        data = np.array(fields[name], f"{order}u4").tobytes()
        place = data if len(data) == 4 else struct.pack(f"{order}I", 8 + len(body))
        directory += struct.pack(f"{order}HHI", Tag[name], 4, len(data) // 4) + place
        body += data
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + directory + bytes(4)


def png(samples, **chunks):
    """Return a 16-bit file of (H,W,bands) samples."""
    height, width, bands = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    header = struct.pack(">IIBBxxx", width, height, 16, (0, 4, 2, 6)[bands - 1])
    file = b"\x89PNG\r\n\x1a\n"
    for kind, data in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        named = kind.encode() + data
        file += struct.pack(">I", len(data)) + named + struct.pack(">I", zlib.crc32(named))
    return file


def ppm(samples, maxval=65535, plain=False):
    height, width, bands = samples.shape
    header = f"P{(2 if plain else 5) + bands // 3} {width} {height} {maxval}\n".encode()
    text = " ".join(map(str, samples.flat)).encode()
    return header + (text if plain else samples.astype(">u2").tobytes())
