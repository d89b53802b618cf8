"""The types of operations' arguments. Each takes torchvision's spellings, and gives one form."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from batchwell._core.arrays import NDArray
from batchwell_service.engine.ops.shapes import Shapes

MAX_SIDE = 2**15
_MAX_NUMBER = 1e6  # so that no product of arguments overflows
PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}


def _only_number(value: Any) -> Any:
    if isinstance(value, str | bool):
        raise ValueError("give a number")
    return value


def _spread(*lengths: int, to: int) -> Callable[[Any], Any]:
    """Return a validator that repeats a number, or a list of one of these lengths."""

    def spread(value: Any) -> Any:
        values = list(value) if isinstance(value, list | tuple) else [value]
        if len(values) not in lengths:
            raise ValueError(f"give {' or '.join(map(str, lengths))} numbers")
        return values * (to // len(values))

    return spread


def _ascending(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if any(low > high for low, high in zip(bounds[::2], bounds[1::2], strict=True)):
        raise ValueError("give the smaller first, as (min, max)")
    return bounds


def either_way(value: Any) -> Any:
    """A number x stands for the range (-x, x)."""
    if isinstance(value, int | float) and _only_number(value) < 0:
        raise ValueError("give a number that is not negative, or (min, max)")
    return (-value, value) if isinstance(value, int | float) else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def or_random(filters: Any) -> Any:
    """timm's "random" stands for two filters."""
    return ("bilinear", "bicubic") if filters == "random" else listed(filters)


def _as_fill(levels: tuple[float, ...]) -> tuple[int, ...]:
    if len(levels) not in (1, 3):
        raise ValueError("give one level, or one for each channel")
    return tuple(map(int, levels))  # torchvision truncates


def _as_filter(value: Any) -> Any:
    if type(value) is int:
        return PILLOW_FILTERS.get(value, value)
    return "nearest" if value == "nearest-exact" else value  # the same on a PIL image


def _fixed_at(default: bool) -> AfterValidator:
    return AfterValidator(lambda _: default)


Numeric = BeforeValidator(_only_number)
Ascending = AfterValidator(_ascending)
Twice = BeforeValidator(_spread(1, 2, to=2))
Two = BeforeValidator(_spread(2, to=2))

Number = Annotated[float, Field(ge=-_MAX_NUMBER, le=_MAX_NUMBER), Numeric]
NotNegative = Annotated[float, Field(ge=0, le=_MAX_NUMBER), Numeric]
Positive = Annotated[float, Field(ge=1 / _MAX_NUMBER, le=_MAX_NUMBER), Numeric]
Probability = Annotated[float, Field(ge=0, le=1), Numeric]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE), Numeric]
Margin = Annotated[int, Field(ge=0, le=MAX_SIDE), Numeric]

Size = Annotated[tuple[Side, Side], Twice]  # height, width
Padding = Annotated[  # left, top, right, bottom
    tuple[Margin, Margin, Margin, Margin], BeforeValidator(_spread(1, 2, 4, to=4))
]
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]
Point = Annotated[tuple[Number, Number], Two]  # x, y
Degrees = Annotated[tuple[Number, Number], Two, BeforeValidator(either_way), Ascending]
PositiveRange = Annotated[tuple[Positive, Positive], Two, Ascending]
Fill = Annotated[
    tuple[Annotated[float, Field(ge=0, le=255), Numeric], ...],
    BeforeValidator(lambda value: listed(0 if value is None else value)),
    AfterValidator(_as_fill),
]
MaskFill = Annotated[int, Field(ge=0, lt=2**16), Numeric] | None
ResizeFilter = Annotated[
    Literal["nearest", "box", "bilinear", "bicubic", "lanczos"], BeforeValidator(_as_filter)
]
WarpFilter = Annotated[Literal["nearest", "bilinear", "bicubic"], BeforeValidator(_as_filter)]
Antialias = Annotated[StrictBool | None, _fixed_at(True)]  # a PIL image always has it
InPlace = Annotated[StrictBool, _fixed_at(False)]  # it does not change the result


def check_per_channel(name: str, values: tuple[float, ...], shapes: Shapes) -> None:
    shapes.require(
        (len(values) == 1) | (shapes.channels == len(values)),
        f"{name} has {len(values)} values, and meets {{image}}: give one, or one for each channel",
    )


def fill_levels(fill: tuple[float, ...]) -> NDArray:
    """Return a fill as the kernels take it."""
    return np.full(3, fill, np.uint8)


def default(value: Any) -> Any:
    """Return a field with torchvision's default, which takes the field's type when validated."""
    return Field(default=value)
