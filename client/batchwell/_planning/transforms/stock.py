"""Tells whether a step of a known class would do what that class does as it was released.

Besides its arguments, a step goes by its hooks, its methods, v2's tables and torch's default dtype.
timm's steps go by its version and its module's functions too.
"""

import sys
from types import ModuleType
from typing import Any

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_SIGNED = (
    *("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *("Brightness", "Color", "Contrast", "Sharpness"),
)
_UNSIGNED = ("Posterize", "Solarize", "AutoContrast", "Equalize")

_found_stock: dict[object, dict[str, Any]] = {}  # a class's or module's members when last passed


def why_not_stock(step: Any) -> str | None:
    """A dataset asks this before each fetch, so it runs nothing of the step's."""
    cls, own = type(step), vars(step)
    if any(map(own.get, _HOOKS)) or any(callable(getattr(cls, name, None)) for name in own):
        return "it has a hook, or a method of its own"
    if method := _replaced_method(cls):
        return f"{method} has been replaced"
    if "_transformed_types" in own:
        return "its _transformed_types have been changed"
    if hasattr(cls, "_AUGMENTATION_SPACE") and not _has_stock_space(step):
        return "its _AUGMENTATION_SPACE has been changed"
    if package_of(cls.__module__) == "timm" and (why := _why_not_timms(step)):
        return why
    if cls.__name__ in ("ToTensor", "MaybeToTensor"):
        torch = sys.modules["torch"]
        if (dtype := torch.get_default_dtype()) != torch.float32:
            return f"it gives torch's default dtype, which is {dtype}, and the service float32"
    return None


def package_of(module: str) -> str:
    return module.partition(".")[0]


def _replaced_method(cls: type) -> str | None:
    for base in cls.__mro__:
        if package_of(base.__module__) not in ("torchvision", "timm", "batchwell"):
            break
        if _found_stock.get(base) == vars(base):
            continue
        for name in vars(base):
            if name.startswith("__") and name != "__call__":  # these leave only arguments behind
                continue
            member = getattr(base, name)
            if callable(member) and not (isinstance(member, type) or _is_of(base, name, member)):
                return f"{base.__name__}.{name}"
        _found_stock[base] = dict(vars(base))
    return None


def _why_not_timms(step: Any) -> str | None:
    if not (version := sys.modules["timm"].__version__).startswith("1.0."):
        return f"the service knows the steps of timm 1.0, and this is timm {version}"
    module = sys.modules[type(step).__module__]
    if function := _replaced_function(module):
        return f"{module.__name__}.{function} has been replaced"
    for op in getattr(step, "ops", ()):
        if type(op) is not module.AugmentOp or not _is_stock_op(op, module):
            return "one of its ops is not timm's AugmentOp as it was made"
    return None


def _replaced_function(module: ModuleType) -> str | None:
    if _found_stock.get(module) != vars(module):
        for name, member in vars(module).items():
            imported = isinstance(member, type) or getattr(member, "__module__", "") == "typing"
            if callable(member) and not imported and _name_in(module, member) != name:
                return name
        _found_stock[module] = dict(vars(module))
    return None


def _is_stock_op(op: Any, module: ModuleType) -> bool:
    functions = op.aug_fn, op.level_fn
    return (
        type(op).__module__ == module.__name__
        and not _replaced_method(type(op))
        and functions == (module.NAME_TO_OP.get(op.name), module.LEVEL_TO_ARG.get(op.name))
        and all(_name_in(module, getattr(each, "func", each)) for each in functions if each)
    )


def _name_in(module: ModuleType, function: Any) -> str | None:
    """Return the name that a function was written under, if that was in this module."""
    written_there = getattr(function, "__globals__", None) is vars(module)
    return function.__name__ if written_there else None


def _has_stock_space(step: Any) -> bool:
    """Each primitive has its own function for magnitudes, and they are written in this order."""
    cls, space = type(step), step._AUGMENTATION_SPACE
    shared = *_SIGNED, *_UNSIGNED
    primitives = (*shared, "Invert") if cls.__name__ == "AutoAugment" else ("Identity", *shared)
    if tuple(space) != primitives or not all(
        _is_of(cls, "<lambda>", magnitudes) and signed == (primitive in _SIGNED)
        for primitive, (magnitudes, signed) in space.items()
    ):
        return False
    lines = [magnitudes.__code__.co_firstlineno for magnitudes, _ in space.values()]
    return lines == sorted(set(lines))


def _is_of(cls: type, name: str, function: Any) -> bool:
    """Whether the function was written in the class. `functools.wraps` copies no `__globals__`."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return (
        package_of(module) == package_of(cls.__module__)
        and function.__qualname__ == f"{cls.__name__}.{name}"
    )
