"""Turns arrays into levels or image files, but only where they convert exactly."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import naming_npy


class LevelScale:
    """Whether a dataset's numbers are levels or levels / 255. Its whole range decides."""

    def __init__(self, chunks: Iterable[NDArray]) -> None:
        self._lowest, self._highest = np.inf, -np.inf
        for chunk in chunks:
            self._lowest = np.minimum(self._lowest, float(chunk.min()))  # which keeps a NaN
            self._highest = np.maximum(self._highest, float(chunk.max()))

    def convert(self, chunk: NDArray, name: str) -> NDArray:
        if chunk.dtype == np.uint8:
            return chunk
        if 0 <= self._lowest <= self._highest <= 255:
            if chunk.dtype.kind in "iu":
                return chunk.astype(np.uint8)
            scale = 255 if self._highest <= 1 else 1
            levels = np.rint(chunk.astype(float) * scale)
            # k / 255 may have been rounded to float32 on its way, or be k * (1 / 255).
            coarsest = chunk.dtype if chunk.dtype == np.float16 else np.dtype(np.float32)
            tolerance = 0 if scale == 1 else np.finfo(coarsest).eps * levels / 255
            if (np.abs(chunk - levels / scale) <= tolerance).all():
                return np.asarray(levels, np.uint8)
        raise InvalidInput(
            f"{name} holds {chunk.dtype} from {self._lowest:g} to {self._highest:g}, which are "
            f"not exact levels: {self._advice()}"
        )

    def _advice(self) -> str:
        low, high = self._lowest, self._highest
        if not np.isfinite([low, high]).all():
            return "take out the images that are not finite"
        formulas = {
            (0, 1): "(x * 255).round()",
            (-1, 1): "((x + 1) * 127.5).round()",
            (0, 255): "x.round()",
        }
        for (start, end), formula in formulas.items():
            if start <= low and high <= end:
                return f"from [{start},{end}], save {formula}.astype('uint8')"
        return (
            "undo any normalization, or save "
            f"((x - {low:g}) / {high - low:g} * 255).round().astype('uint8')".replace("- -", "+ ")
        )


def npy_as_png(data: bytes, name: str) -> bytes:
    with naming_npy(name):
        array = np.lib.format.read_array(io.BytesIO(data))
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3) for axis in (0, 2))
    if array.dtype != np.uint8 or not array.size or (array.ndim != 2 and first == last):
        raise InvalidInput(
            f"{name} holds {array.dtype} of shape {array.shape}: save each image as uint8, of "
            "shape HW, or HWC or CHW with C = 1 or 3"
        )
    pixels = np.atleast_3d(array.transpose(1, 2, 0) if first else array)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
