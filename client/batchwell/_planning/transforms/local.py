"""Runs the steps of a transform that the service does not."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.tensors import as_tensor, is_tensor
from batchwell._delivery.files import KeptFile
from batchwell.errors import InvalidInput

_SMALL_LEVELS = 3 * 96 * 96


@dataclass(frozen=True)
class LocalSteps:
    """Takes a served image, and goes on from there as torchvision would."""

    image: str  # what the service's last step would have given: PIL, tensor or tv_tensor
    steps: tuple[Any, ...]
    described: tuple[str, ...] = ()  # as they were when a loader was made
    channels_last: bool = False

    def __call__(self, served: Any) -> Any:
        image = self._as_given(served)
        for step in self.steps:
            image = step(image)
        if not self.channels_last:
            return image
        if not is_tensor(image) or image.ndim < 3:
            raise InvalidInput(
                f"axes='NHWC' needs a transform that ends in a (C,H,W) tensor, and this one gives "
                f"{type(image).__name__}: leave axes out"
            )
        return image.movedim(-3, -1).contiguous()

    def apart(self, served: Any) -> Iterable[Any]:
        """Return a batch's images. Cutting a small PIL image from a strip beats making it."""
        if self.image != "PIL" or isinstance(served, list) or served[0].size > _SMALL_LEVELS:
            return list(served)
        _, channels, height, width = served.shape
        strip = _picture(served.transpose(0, 2, 1, 3).reshape(-1, channels, width))
        return (strip.crop((0, top, width, top + height)) for top in range(0, strip.height, height))

    def _as_given(self, served: Any) -> Any:
        if isinstance(served, KeptFile):
            return served.decoded()
        if self.image == "PIL":
            is_levels = hasattr(served, "shape")
            return _picture(np.asarray(served).transpose(1, 0, 2)) if is_levels else served
        tensor = served if is_tensor(served) else as_tensor(served)
        if self.image == "tv_tensor":
            from torchvision import tv_tensors

            return tv_tensors.Image(tensor)
        return tensor


def _picture(rows: NDArray) -> Any:
    """Take H,C,W levels. Pillow interleaves a row's channels many times faster than numpy."""
    from PIL import Image

    height, channels, width = rows.shape
    mode, layout = ("L", "L") if channels == 1 else ("RGB", "RGB;L")
    levels = np.ascontiguousarray(rows).tobytes()
    return Image.frombytes(mode, (width, height), levels, "raw", layout)
