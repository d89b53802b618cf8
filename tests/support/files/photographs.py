"""Small stand-ins for photographs, in every kind of file that needs its own care."""

import numpy as np
from PIL import Image, ImageOps

from batchwell_service.store.columns.packed import Decoder

_TURNED = Image.Exif()
_TURNED[0x0112] = 6

# For each file: the decoder that should serve it, its mode, and how it is saved.
KINDS = {
    "420.jpg": (Decoder.JPEG, "RGB", {"subsampling": 2}),
    "422.jpg": (Decoder.JPEG, "RGB", {"subsampling": 1}),
    "444.jpg": (Decoder.JPEG, "RGB", {"subsampling": 0, "quality": 98}),
    "alpha.png": (Decoder.PILLOW, "RGBA", {}),
    "cmyk.jpg": (Decoder.PILLOW, "CMYK", {}),
    "grey.jpg": (Decoder.JPEG, "L", {}),
    "lossy.webp": (Decoder.PILLOW, "RGB", {}),
    "misnamed.jpg": (Decoder.PILLOW, "RGB", {"format": "PNG"}),
    "palette.png": (Decoder.PILLOW, "P", {}),
    "progressive.jpg": (Decoder.PROGRESSIVE_JPEG, "RGB", {"progressive": True}),
    "turned.jpg": (Decoder.PILLOW, "RGB", {"exif": _TURNED.tobytes()}),
}


def photograph(height, width, channels=3):
    """Smooth colours, as a camera gives, and so a file that compresses."""
    coarse = np.random.default_rng([height, width]).integers(0, 256, (6, 6, channels), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def write_kinds(folder):
    for number, (name, (_, mode, options)) in enumerate(KINDS.items()):
        path = folder / ("a" if number < 5 else "b") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = photograph(41 + 7 * number, 90 - 5 * number, 4 if len(mode) == 4 else 3)
        if mode == "CMYK":
            picture = Image.frombytes(mode, picture.size, picture.tobytes())
        picture.convert(mode).save(path, **options)
    return folder


def as_imported(path):
    """docs/datasets.md's rules, in Pillow's own calls: upright, over white, and RGB."""
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
