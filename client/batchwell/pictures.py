"""A grid of model samples."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from batchwell.errors import InvalidInput


@dataclass(frozen=True)
class Picture:
    """A PNG that shows itself in a notebook."""

    png: bytes = field(repr=False)
    clipped: int  # how many values lay outside the range of levels
    nan: int

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".png":
            raise InvalidInput(f"{path}: a grid is a PNG, so end its name with .png")
        Path(path).write_bytes(self.png)

    def _repr_png_(self) -> bytes:
        return self.png
