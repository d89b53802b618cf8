"""Undoes a recipe on a model's samples, a block at a time."""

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


def invert(
    samples: Tensor, processor: Processor, device: str, floats: bool = False, clamp: bool = True
) -> Inverted:
    """Return levels, or with `floats` the x, and count the values that were out of range."""
    out = torch.empty(samples.shape, dtype=torch.float32 if floats else torch.uint8)
    clipped = nan = 0
    rows = max(1, _BLOCK_ELEMENTS // samples[0].numel())
    for block, target in zip(samples.split(rows), out.split(rows), strict=True):
        take_turns()
        y = block.to(device)
        x = processor.postprocess(y, clamp=False)
        if y.dtype != torch.uint8:
            q = processor.quantize(x)
            clipped += int(((q < 0) | (q >= 2**processor.recipe.bits)).sum())
            nan += int(q.isnan().sum())
        if floats:
            target.copy_((x.clamp(0, 1) if clamp else x).float().nan_to_num(nan=0))
        else:
            target.copy_(processor.to_uint8(y))
    return Inverted(out, clipped, nan)
