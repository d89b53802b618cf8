"""The shapes of many images at once."""

from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray


def image_bytes(shapes: NDArray) -> NDArray:
    """Return the sizes of (N,3) shapes. `prod` is several times slower over so short an axis."""
    sizes: NDArray = shapes[:, 0] * shapes[:, 1] * shapes[:, 2]
    return sizes


def with_channels(channels: int, sides: NDArray) -> NDArray:
    return np.column_stack((np.full(len(sides), channels), sides))


class Shapes:
    """An (N,3) table of channels, heights and widths."""

    def __init__(self, table: Any) -> None:
        self.table: NDArray = np.asarray(table, np.int64).reshape(-1, 3)
        self.channels, self.height, self.width = self.table.T

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: Any) -> "Shapes":
        return Shapes(self.table[which])

    def resized(self, height: Any, width: Any, channels: Any = None) -> "Shapes":
        """Return a copy with other sides, each one number or one for each image."""
        other = Shapes(self.table.copy())
        other.height[:], other.width[:] = height, width
        if channels is not None:
            other.channels[:] = channels
        return other

    def differ_from(self, other: "Shapes") -> NDArray:
        differ: NDArray = (self.table != other.table).any(1)
        return differ

    def require(self, holds: Any, otherwise: str) -> None:
        """Raise unless this holds for every image. `{image}` stands for one where it does not."""
        if not np.all(holds):
            failing = int(np.argmin(np.broadcast_to(holds, len(self))))
            raise ValueError(otherwise.replace("{image}", f"an image of {self.describe(failing)}"))

    def describe(self, row: int) -> str:
        return "x".join(map(str, self.table[row]))

    @classmethod
    def union(cls, *parts: "Shapes") -> "Shapes":
        """Return every shape of the parts, once."""
        table = np.concatenate([part.table for part in parts])
        if (table == table[0]).all():
            return cls(table[:1])
        table = table[np.lexsort(table.T)]  # many times faster than np.unique by rows
        return cls(table[np.append(True, (table[1:] != table[:-1]).any(1))])
