"""An image as its file holds it, with every bit, and how that becomes 8-bit levels."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import over_white, upright

_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


class Bands(NamedTuple):
    """Unsigned samples of 8 to 16 bits."""

    colour: NDArray  # (H,W,C): grey, RGB or CMYK
    bits: int | None  # how many the levels have, if the file says more than that they fit in 16
    alpha: NDArray | None = None  # (H,W)
    premultiplied: bool = False
    white_is_zero: bool = False
    orientation: int = 1

    def as_image(self, bits: int, mode: str) -> Image.Image:
        """Return the top 8 of so many bits, as L or RGB."""
        height, width, channels = self.colour.shape
        levels = (self.colour >> (bits - 8)).astype(np.uint8)
        levels = ~levels if self.white_is_zero else levels
        image = Image.frombytes(_MODES[channels], (width, height), levels.tobytes())
        if self.alpha is not None:
            # Beside 12-bit colours, some writers give 4095 for opaque, and others 65535.
            alpha_bits = 16 if int(self.alpha.max()) >> bits else bits
            alpha = Image.fromarray((self.alpha >> (alpha_bits - 8)).astype(np.uint8))
            planes = (*image.convert("RGB").split(), alpha)
            image = Image.merge("RGBa" if self.premultiplied else "RGBA", planes).convert("RGBA")
        return upright(over_white(image, mode), self.orientation)
