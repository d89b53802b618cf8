"""A grid of model samples."""

import io
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput


@dataclass(frozen=True)
class Picture:
    """A PNG that shows itself in a notebook. `np.asarray` gives its uint8 RGB pixels, as H,W,C."""

    png: bytes = field(repr=False)
    clipped: int  # how many values lay outside the range of levels
    nan: int

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".png":
            raise InvalidInput(f"{path}: a grid is a PNG, so end its name with .png")
        Path(path).write_bytes(self.png)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(pixels_of(self.png, "reading a grid's pixels"), dtype)

    def _repr_png_(self) -> bytes:
        return self.png


def pixels_of(png: bytes, for_what: str) -> NDArray:
    try:
        from PIL import Image
    except ImportError:
        raise InvalidInput(f"{for_what} needs Pillow: run `pip install pillow`") from None
    with Image.open(io.BytesIO(png)) as picture:
        return np.array(picture)
