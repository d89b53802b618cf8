"""Runs the steps of a transform that the service does not."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.tensors import as_tensor, is_tensor
from batchwell._delivery.files import KeptFile
from batchwell.errors import InvalidInput

_SMALL_LEVELS = 3 * 96 * 96
_VALUE_STEPS = "ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype", "Normalize"
_COLOUR_STEPS = (
    *("ColorJitter", "GaussianBlur", "PillowBlur", "Grayscale", "RandomGrayscale", "RandomErasing"),
    *("RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAdjustSharpness"),
    *("RandomAutocontrast", "RandomEqualize"),
)


def changes_only_values(step: Any) -> bool:
    kind = type(step)
    return kind.__module__.startswith("torchvision.") and kind.__name__ in _VALUE_STEPS


@dataclass(frozen=True)
class LocalSteps:
    """Takes a sample's served images and masks, and goes on from there as torchvision would."""

    image: str  # what the service's last step would have given: PIL, tensor or tv_tensor
    steps: tuple[Any, ...]
    described: tuple[str, ...] = ()  # as they were when a loader was made
    channels_last: bool = False
    kinds: tuple[str, ...] = ("image",)  # of what it is called with

    def __call__(self, *served: Any) -> list[Any]:
        pairs = zip(self.kinds, served, strict=True)
        values = [
            self._as_given(each) if kind == "image" else self._as_mask(each) for kind, each in pairs
        ]
        for step in self.steps:
            values = [step(*values)] if len(values) == 1 else self._together(step, values)
        pairs = zip(self.kinds, values, strict=True)
        return [self._arranged(each) if kind == "image" else _plain(each) for kind, each in pairs]

    def _together(self, step: Any, values: list[Any]) -> list[Any]:
        """v2 goes by types: it would pass over a second plain tensor, and take a mask's for RGB."""
        from torchvision import tv_tensors

        is_pair = self.kinds.count("image") > 1
        is_v2 = type(step).__module__.startswith("torchvision.transforms.v2")
        pairs = [
            (kind, tv_tensors.Mask(x) if kind == "mask" and is_v2 and _is_array(x) else x)
            for kind, x in zip(self.kinds, values, strict=True)
        ]
        if changes_only_values(step) or (is_colour(step) and not (is_v2 or is_pair)):
            return [step(each) if is_v2 or kind == "image" else each for kind, each in pairs]
        types = {"mask": tv_tensors.Mask, **({"image": tv_tensors.Image} if is_pair else {})}
        given = [types[kind](x) if kind in types and is_tensor(x) else x for kind, x in pairs]
        try:
            made = step(*given)
        except TypeError as error:
            raise TypeError(
                f"{error}. {type(step).__name__} is called with all the sample's {len(values)} "
                "images and masks: use a step of v2, or a function that takes and returns them all"
            ) from error
        if not isinstance(made, list | tuple) or len(made) != len(values):
            raise TypeError(
                f"{type(step).__name__} was given the sample's {len(values)} images and masks, and "
                f"must return as many, not {type(made).__name__}"
            )
        return list(made)

    def _as_mask(self, served: Any) -> Any:
        if not self.steps:
            return served
        from torchvision import tv_tensors

        return tv_tensors.Mask(served)

    def _arranged(self, image: Any) -> Any:
        if not self.channels_last:
            return image
        if not is_tensor(image) or image.ndim < 3:
            raise InvalidInput(
                f"axes='NHWC' needs a transform that ends in a (C,H,W) tensor, and this one gives "
                f"{type(image).__name__}: leave axes out"
            )
        return image.movedim(-3, -1).contiguous()

    def apart(self, served: Any, kind: str) -> Iterable[Any]:
        """Return a batch's images. Cutting a small PIL image from a strip beats making it."""
        if (
            (kind, self.image) != ("image", "PIL")
            or isinstance(served, list)
            or served[0].size > _SMALL_LEVELS
        ):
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


def is_colour(step: Any) -> bool:
    """Whether it is a step for one image that is known to move no pixel."""
    kind = type(step)
    is_known = kind.__module__.partition(".")[0] in ("torchvision", "batchwell")
    return is_known and kind.__name__ in _COLOUR_STEPS


def _is_array(value: Any) -> bool:
    return is_tensor(value) or isinstance(value, np.ndarray)


def _plain(mask: Any) -> Any:
    return mask.as_subclass(sys.modules["torch"].Tensor) if is_tensor(mask) else mask


def _picture(rows: NDArray) -> Any:
    """Take H,C,W levels. Pillow interleaves a row's channels many times faster than numpy."""
    from PIL import Image

    height, channels, width = rows.shape
    mode, layout = ("L", "L") if channels == 1 else ("RGB", "RGB;L")
    levels = np.ascontiguousarray(rows).tobytes()
    return Image.frombytes(mode, (width, height), levels, "raw", layout)
