"""Recognises one step of a transform, and writes it as an operation.

The service lists its operations and their arguments, and torchvision keeps each argument in an
attribute of the same name. So a new operation needs nothing here.
"""

import inspect
import math
import numbers
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, Literal, NamedTuple

from batchwell._core.protocol.descriptions import OperationInfo
from batchwell._planning.transforms.stock import package_of, why_not_stock
from batchwell._planning.transforms.timm_erasing import erasing_arguments

Family = Literal["v1", "v2", "timm", "batchwell"]

_MODULES: dict[Family, str] = {
    "v1": "torchvision.transforms",
    "v2": "torchvision.transforms.v2",
    "batchwell": "batchwell.transforms",
}


class UnknownStep(Exception):
    """The service would not reproduce a step. The message says why."""


class Kind(NamedTuple):
    """The exact class of a step."""

    family: Family
    name: str


# Classes that are known by where they were written. timm's share names with other steps.
_OTHERS = {
    "torchvision.transforms._presets.ImageClassification": Kind("v1", "ImageClassification"),
    "timm.data.auto_augment.RandAugment": Kind("timm", "TimmRandAugment"),
    "timm.data.random_erasing.RandomErasing": Kind("timm", "TimmErasing"),
    **{
        f"timm.data.transforms.{name}": Kind("timm", name)
        for name in (
            *("RandomResizedCropAndInterpolation", "ResizeKeepRatio", "CenterCropOrPad"),
            *("TrimBorder", "MaybeToTensor", "MaybePILToTensor"),
        )
    },
}


def kind_of(step: Any) -> Kind:
    kind = _kind_of_class(type(step))
    if why := why_not_stock(step):
        raise UnknownStep(why)
    return kind


def _kind_of_class(cls: type) -> Kind:
    """Nothing is imported: whoever holds a step has imported its module."""
    if cls is getattr(sys.modules.get("torch.nn"), "Identity", None):
        return Kind("v2", "Identity")
    if kind := _OTHERS.get(f"{cls.__module__}.{cls.__qualname__}"):
        return kind
    for family, module in _MODULES.items():
        exported = vars(sys.modules.get(module, sys)).get(cls.__name__) is cls
        if exported and package_of(cls.__module__) == package_of(module):  # not assigned there
            return Kind(family, cls.__name__)
    raise UnknownStep("its exact class is not one that the service knows")


def no_steps(image: Any) -> Any:
    """The transform that `None` stands for in a torchvision dataset."""
    return image


def flatten(step: Any) -> Iterator[Any]:
    """Yield the steps of nested `Compose`s in order, without any `Identity`."""
    name = ""
    if type(step).__name__ in ("Compose", "Identity"):
        with suppress(UnknownStep):
            name = kind_of(step).name
    if name == "Compose":
        for inner in step.transforms:
            yield from flatten(inner)
    elif name != "Identity" and step is not no_steps:
        yield step


def arguments_of(step: Any, operations: Mapping[str, OperationInfo]) -> dict[str, Any]:
    """Return a step's arguments as the service's operation of that name takes them."""
    family, name = kind_of(step)
    if name not in operations:
        raise UnknownStep("it is not one of the service's operations")
    if name == "TimmErasing":
        return erasing_arguments(step)
    names = [argument.name for argument in operations[name].arguments]
    for other, parameter in inspect.signature(type(step)).parameters.items():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not (other in names or variadic or getattr(step, other, ...) == parameter.default):
            raise UnknownStep(f"the service does not take its argument {other}")
    arguments = {each: getattr(step, each) for each in names if hasattr(step, each)}
    if arguments.get("antialias") == "warn":  # the default of torchvision 0.15 and 0.16
        arguments["antialias"] = None
    if hasattr(step, "_log_ratio"):
        drawn_between = zip(step._log_ratio.exp().tolist(), step.ratio, strict=True)
        if not all(math.isclose(*pair, rel_tol=1e-5) for pair in drawn_between):
            raise UnknownStep("its ratio has been changed, and v2 draws from the first one")
    if name == "AutoAugment":
        table = step._policies if family == "v2" else step.policies
        if table != step._get_policies(step.policy):
            raise UnknownStep("its table of policies has been changed")
    if family == "v2" and "fill" in arguments:
        arguments |= _fills(step._fill)
    if (family, name) == ("v2", "RandomCrop") and step.padding:
        if step.pad_if_needed and step.padding_mode in ("reflect", "symmetric"):
            raise UnknownStep(
                "v2 mirrors padding and pad_if_needed in one go, and the service in two"
            )
        left, right, top, bottom = step.padding
        arguments["padding"] = left, top, right, bottom
    return arguments


def _fills(by_type: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `fill` and `mask_fill`. Which type the image has must make no difference."""
    types = sys.modules["torchvision.tv_tensors"]
    of_images = [by_type[each] for each in by_type if each not in ("others", types.Mask)]
    images = sys.modules["PIL.Image"].Image, sys.modules["torch"].Tensor, types.Image
    if "others" in by_type and not all(each in by_type for each in images):
        of_images.append(by_type["others"])
    elif not all(each in by_type for each in images):
        of_images.append(None)  # which is what v2 then takes
    if len({literal(each or 0) for each in of_images}) > 1:
        raise UnknownStep("its fill depends on the type of the image")
    if list(by_type) == ["others"]:
        return {"fill": of_images[0]}
    of_masks = plain(by_type.get(types.Mask, by_type.get("others")) or 0)
    if of_masks not in range(2**16):
        raise UnknownStep("the service fills masks with one id, from 0 to 65,535")
    return {"fill": of_images[0], "mask_fill": int(of_masks)}


def literal(value: Any) -> str:
    value = plain(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value)


def plain(value: Any) -> Any:
    """Return an argument as Python's own numbers, text and lists."""
    if isinstance(value, Enum):
        return plain(value.value)
    if hasattr(value, "tolist"):  # a tensor, an array, or one of numpy's numbers
        value = value.tolist()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Sequence):
        return list(map(plain, value))
    raise UnknownStep(f"{value!r:.80} is not a finite number, or a list of them")
