"""Undoes a recipe on a model's samples, a block at a time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from batchwell._core.processor import Processor
from batchwell_service.engine.scheduler import take_turns

_BLOCK_ELEMENTS = 1 << 20  # the inverse's temporaries stay this small, whatever the upload


@dataclass(frozen=True)
class Inverted:
    """Samples with their recipe undone, and how many values were out of range or NaN."""

    images: Tensor  # on the CPU: uint8 levels, or the floats x
    clipped: int
    nan: int
    low: float  # of the finite values that came in; inf if there are none, or they are levels
    high: float


def invert(
    samples: Tensor,
    processor: Processor,
    device: str,
    floats: bool = False,
    clamp: bool = True,
    first: int | None = None,
) -> Inverted:
    """Return levels, or with `floats` the x, of the `first` samples. The counts are over all."""
    out = torch.empty(samples[:first].shape, dtype=torch.float32 if floats else torch.uint8)
    clipped = nan = 0
    low, high = math.inf, -math.inf
    rows = max(1, _BLOCK_ELEMENTS // samples[0].numel())
    for start in range(0, len(samples), rows):
        take_turns()
        y, target = samples[start : start + rows].to(device), out[start : start + rows]
        x = processor.postprocess(y, clamp=False)
        if y.dtype != torch.uint8:
            q = processor.quantize(x)
            clipped += int(((q < 0) | (q >= 2**processor.recipe.bits)).sum())
            nan += int(q.isnan().sum())
            values = y.double()
            low = min(low, float(values.nan_to_num(math.inf, math.inf, math.inf).min()))
            high = max(high, float(values.nan_to_num(-math.inf, -math.inf, -math.inf).max()))
        if not len(target):
            continue
        x, y = x[: len(target)], y[: len(target)]
        if floats:
            target.copy_((x.clamp(0, 1) if clamp else x).float().nan_to_num(nan=0))
        else:
            target.copy_(processor.to_uint8(y))
    return Inverted(out, clipped, nan, low, high)
