"""uint8 NCHW levels as files that people and FID tools open."""

import io
import zipfile
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Field

from batchwell._core.arrays import NDArray
from batchwell._core.parameters import Parameters
from batchwell_service.engine.scheduler import take_turns


class Grid(Parameters):
    """torchvision's `make_grid`: always RGB, black between the images, and no border for one."""

    nrow: int = Field(default=8, ge=1)
    """Images in each row of the grid."""
    padding: int = Field(default=2, ge=0, le=1024)
    """Black pixels between the images."""
    zoom: int = Field(default=1, ge=1, le=1024)
    """Enlarge the grid by this factor, without smoothing."""

    def shape(self, count: int, height: int, width: int) -> tuple[int, int]:
        """Return the picture's height and width."""
        rows, columns, gap = self._arrange(count)
        return (
            (rows * (height + gap) + gap) * self.zoom,
            (columns * (width + gap) + gap) * self.zoom,
        )

    def png(self, levels: NDArray) -> bytes:
        count, _, height, width = levels.shape
        rows, columns, gap = self._arrange(count)
        cells = np.zeros((rows * columns, height + gap, width + gap, 3), np.uint8)
        cells[:count, gap:, gap:] = levels.transpose(0, 2, 3, 1)
        take_turns()
        sheet = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
        sheet = sheet.reshape(rows * (height + gap), columns * (width + gap), 3)
        take_turns()
        picture = Image.fromarray(np.pad(sheet, ((0, gap), (0, gap), (0, 0))))
        take_turns()
        size = picture.width * self.zoom, picture.height * self.zoom
        return _png(picture.resize(size, Image.Resampling.NEAREST))

    def _arrange(self, count: int) -> tuple[int, int, int]:
        columns = min(self.nrow, count)
        return -(-count // columns), columns, self.padding if count > 1 else 0


def as_npz(levels: NDArray) -> bytes:
    file = io.BytesIO()
    np.savez(file, np.ascontiguousarray(levels.transpose(0, 2, 3, 1)))
    return file.getvalue()


def as_zip(levels: NDArray) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number, image in enumerate(levels):
            pixels = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
            # A ZipInfo has a fixed date, so the same samples give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{number:06}.png"), _png(Image.fromarray(pixels)))
    return file.getvalue()


class _FileInTurns(io.BytesIO):
    """Pillow writes a PNG piece by piece, which is where a large one can pause."""

    def write(self, data: Any) -> int:
        take_turns()
        return super().write(data)


def _png(picture: Image.Image) -> bytes:
    file = _FileInTurns()
    picture.save(file, "PNG")
    return file.getvalue()
