"""Walks a transform's steps, and gives the recipe that does as many of them as it can."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from batchwell._core.protocol.descriptions import OperationInfo
from batchwell._planning.transforms.steps import (
    UnknownStep,
    arguments_of,
    flatten,
    kind_of,
    literal,
    plain,
)
from batchwell._planning.transforms.timm_policy import policy_arguments

_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip")
_CHOICES = ("RandomApply", "RandomChoice")
_FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Translation:
    """The recipe for a transform's first steps, and what kind of image those steps give."""

    channels: int | None  # None where that is left to chance
    steps: int = 0
    ops: tuple[str, ...] = ()
    values: Mapping[str, Any] = field(default_factory=lambda: {"dtype": "uint8"})
    image: Literal["PIL", "tensor", "tv_tensor"] = "PIL"
    erased: bool = False

    @property
    def dtype(self) -> str:
        return str(self.values.get("dtype", "float32"))

    @property
    def fields(self) -> dict[str, Any]:
        """The recipe's fields that these steps set."""
        return {**({"ops": ", ".join(self.ops)} if self.ops else {}), **self.values}


class Translator:
    """Translates for one service. A step that it would only approximate is unknown.

    If it is to be `exact`, so is a step that draws nothing and would be rounded otherwise.
    """

    def __init__(self, operations: Mapping[str, OperationInfo], exact: bool = False) -> None:
        self._operations, self._exact = operations, exact

    def translations(self, steps: Sequence[Any], channels: int) -> Iterator[Translation]:
        """Yield those of 0, 1, 2, ... steps, and raise `UnknownStep` at the first unknown one."""
        yield (so_far := Translation(channels))
        for step in steps:
            so_far = replace(self._add(so_far, step), steps=so_far.steps + 1)
            yield so_far

    def _add(self, so_far: Translation, step: Any) -> Translation:
        name = kind_of(step).name
        if name == "ToPILImage":
            if so_far.steps or step.mode not in (None, "L" if so_far.channels == 1 else "RGB"):
                raise UnknownStep("the service takes it only as the first step, in the same mode")
            return so_far
        if name in ("MaybeToTensor", "MaybePILToTensor") and so_far.image != "PIL":
            return so_far
        if (name := name.removeprefix("Maybe")) in ("ToTensor", "PILToTensor"):
            return _to_tensor(so_far, scaled=name == "ToTensor")
        if name == "ImageClassification":
            resize = f"Resize({literal(step.resize_size)}, {literal(step.interpolation)})"
            ops = *so_far.ops, resize, f"CenterCrop({literal(step.crop_size)})"
            cropped = _to_tensor(replace(so_far, ops=ops), scaled=True)
            return _normalize(cropped, plain(step.mean), plain(step.std))
        if name == "ToImage":
            return replace(so_far, image="tv_tensor")
        if name == "ToPureTensor":
            return so_far if so_far.image == "PIL" else replace(so_far, image="tensor")
        if name in ("ToDtype", "ConvertImageDtype"):
            dtype = (
                _dtype_of_image(so_far, step.dtype) if isinstance(step.dtype, dict) else step.dtype
            )
            return (
                so_far if dtype is None else _convert(so_far, dtype, getattr(step, "scale", True))
            )
        if name == "Normalize":
            return _normalize(so_far, plain(step.mean), plain(step.std))
        if name == "RGB" and so_far.channels == 3:
            return so_far
        if name == "RGB" and so_far.channels == 1 and so_far.dtype == "uint8" and not so_far.erased:
            return replace(so_far, ops=(*so_far.ops, "Grayscale(3)"), channels=3)

        text, channels = self._spell(so_far, step), so_far.channels
        if re.search(r"\bGrayscale\(", text):  # this step, or one inside a choice
            channels = step.num_output_channels if name == "Grayscale" else None
        erased = self._operations[name].kind == "erasing"
        return replace(so_far, ops=(*so_far.ops, text), channels=channels, erased=erased)

    def _spell(self, so_far: Translation, step: Any) -> str:
        if (name := kind_of(step).name) == "TimmRandAugment":
            arguments = policy_arguments(step, so_far.channels)
        else:
            arguments = arguments_of(step, self._operations)
        self._check_place(so_far, step, arguments)
        spelled = {
            argument: self._spell_inner(so_far, name, value)
            if argument == "transforms"
            else literal(value)
            for argument, value in arguments.items()
        }
        defaults = {each.name: literal(each.default) for each in self._operations[name].arguments}
        given = (f"{key}={text}" for key, text in spelled.items() if text != defaults[key])
        return f"{name}({', '.join(given)})"

    def _spell_inner(self, so_far: Translation, outer: str, steps: Sequence[Any]) -> str:
        groups = [[self._spell(so_far, each) for each in flatten(step)] for step in steps]
        if outer == "RandomChoice":  # each choice must stay one entry, whatever it flattens to
            groups = [
                texts if len(texts) == 1 else [f"RandomApply([{', '.join(texts)}], p=1)"]
                for texts in groups
            ]
        return f"[{', '.join(text for texts in groups for text in texts)}]"

    def _check_place(self, so_far: Translation, step: Any, arguments: Mapping[str, Any]) -> None:
        family, name = kind_of(step)
        is_fixed_blur = name == "GaussianBlur" and len(set(plain(step.sigma))) == 1
        on_tensors = name in ("Resize", "Grayscale") and so_far.image != "PIL"
        if self._exact and (is_fixed_blur or on_tensors):
            way_out = ": move it before the tensor step" if on_tensors else ""
            raise UnknownStep(f"the service would round its result otherwise{way_out}")
        if self._operations[name].kind == "erasing":
            if so_far.image == "PIL":
                raise UnknownStep("the service erases last: put it after ToTensor and Normalize")
        elif so_far.erased:
            raise UnknownStep("it follows erasing, which the service does last")
        elif so_far.image == "PIL" or name in (*_FLIPS, *_CHOICES):
            return
        elif so_far.dtype != "uint8":
            raise UnknownStep(
                "on floats the service does only flips, Normalize and erasing: move it "
                "before ToTensor"
            )
        elif family in ("v1", "timm") or name in ("AdmCrop", "PillowBlur"):
            raise UnknownStep(
                "the service gives its result on a PIL image: move it before the tensor step"
            )
        elif "antialias" in arguments and (
            not arguments["antialias"]
            or plain(arguments["interpolation"]) in (0, "nearest", "nearest-exact")
        ):
            raise UnknownStep("on tensors, nearest resizing and antialias=False are not Pillow's")
        elif "fill" in arguments and plain(arguments.get("interpolation")) in (2, "bilinear"):
            raise UnknownStep(
                "on tensors a bilinear warp blends in the fill, and Pillow's does not: move it "
                "before the tensor step"
            )


def _to_tensor(so_far: Translation, scaled: bool) -> Translation:
    if so_far.image != "PIL":
        raise UnknownStep("it is given a tensor")
    return replace(so_far, image="tensor", values={} if scaled else so_far.values)


def _dtype_of_image(so_far: Translation, by_type: Mapping[Any, Any]) -> Any:
    torch, types = sys.modules["torch"], sys.modules["torchvision.tv_tensors"]
    if by_type.get(types.Mask, by_type.get("others")) not in (None, torch.int64):
        raise UnknownStep("the service gives masks as int64")
    of_image = types.Image if so_far.image == "tv_tensor" else torch.Tensor
    if so_far.image == "PIL" or not {of_image, "others"} & by_type.keys():
        raise UnknownStep("its dict has no dtype for the image that it is given")
    return by_type.get(of_image, by_type.get("others"))


def _convert(so_far: Translation, dtype: Any, scale: bool) -> Translation:
    name = str(dtype).removeprefix("torch.")
    if so_far.image != "PIL" and name == so_far.dtype:
        return so_far
    if so_far.image != "PIL" and name in _FLOATS:
        narrow = {} if name == "float32" else {"dtype": name}
        if so_far.dtype == "float32":
            return replace(so_far, values={**so_far.values, **narrow})
        if so_far.dtype == "uint8" and not so_far.erased:
            return replace(so_far, values={**({} if scale else {"high": 255}), **narrow})
    raise UnknownStep("the service converts only uint8 and float32 tensors, to 32 or 16-bit floats")


def _normalize(so_far: Translation, mean: Any, std: Any) -> Translation:
    if so_far.dtype != "float32" or "mean" in so_far.values or so_far.erased:
        raise UnknownStep("the service normalizes once, in float32, before any erasing")
    mean, std = (each if isinstance(each, list) else [each] for each in (mean, std))
    if not all(isinstance(each, int | float) for each in (*mean, *std)):
        raise UnknownStep("the service takes a mean and a std for each channel, not for each pixel")
    count = max(len(mean), len(std))
    mean, std = (each * count if len(each) == 1 else each for each in (mean, std))
    return replace(so_far, values={**so_far.values, "mean": mean, "std": std})
