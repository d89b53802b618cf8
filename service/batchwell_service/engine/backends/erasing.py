"""Erased boxes hold served values, so they are written after a back end has finished."""

from collections.abc import Sequence

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.parameters import spell
from batchwell._core.protocol.plan import ErasedValue
from batchwell._core.protocol.specs import erased_shape
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.operation import Erased


def checked_erased_values(values: Sequence[Erased], channels: int, dtype: str) -> list[ErasedValue]:
    """Return each box's value for each channel, rounded to the dtype, or its kind of noise."""
    if dtype == "uint8" and any(isinstance(each, str) for each in values):
        raise InvalidInput(
            "ops: erasing with random values writes standard normal numbers, which dtype=uint8 "
            "cannot hold: give a float dtype, or erase with a constant"
        )
    return [each if isinstance(each, str) else _rounded(each, channels, dtype) for each in values]


def stacked_boxes(erasures: Sequence[NDArray], values: Sequence[ErasedValue]) -> NDArray:
    """Return the drawn boxes as the tensor `erased` holds them. Only noise keeps its key."""
    boxes = np.zeros(erased_shape(len(erasures[0]), values), np.int64)
    for k, (drawn, value) in enumerate(zip(erasures, values, strict=True)):
        kept = 6 if isinstance(value, str) else 4
        boxes[:, k, :kept] = drawn[:, :kept]
    return boxes


def _rounded(value: Sequence[float], channels: int, dtype: str) -> list[float]:
    if dtype == "float32" and max(map(abs, value)) <= np.finfo(np.float32).max:
        return list(np.full(channels, value, np.float32).tolist())
    import torch  # which takes a second, and so is left until now

    served = torch.tensor(value, dtype=torch.float32).expand(channels)
    if dtype == "uint8" and not all(each in range(256) for each in value):
        raise InvalidInput(
            f"ops: RandomErasing: value={spell(value)}: dtype=uint8 needs a level from 0 to 255"
        )
    if not (served := served.to(getattr(torch, dtype))).isfinite().all():
        raise InvalidInput(
            f"ops: RandomErasing: value={spell(value)} is not finite in dtype={dtype}: "
            f"give a smaller one"
        )
    return served.float().tolist()
