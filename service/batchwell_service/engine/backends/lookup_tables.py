"""What `Processor` says about a recipe before any kernel runs: its tables, and whether it fits.

torch is imported only for recipes that need it, since that takes as long as the rest of a start.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from batchwell._core.keys import MAX_NORMAL
from batchwell._core.parameters import spell
from batchwell._core.protocol.plan import Tables
from batchwell._core.recipe import Recipe
from batchwell._core.values.tables import LookupTables
from batchwell.errors import InvalidInput

if TYPE_CHECKING:
    from batchwell._core.processor import Processor

_MIN_LOGIT = 1e-37  # the kernels' logarithm takes normal float32 numbers only
_SCALING_FIELDS = ("gaussian", "logit", "low", "high", "mean", "std")


@lru_cache(maxsize=128)
def checked_tables(recipe: Recipe, channels: int) -> LookupTables | None:
    """Return a resolved recipe's tables, or None if it has noise. Refuse one that overflows."""
    if tables := _linear_tables(recipe, channels):
        return LookupTables(tables, recipe.dtype)
    from batchwell._core.processor import Processor

    processor = Processor(recipe)
    if not _is_finite(processor, channels):
        used = {name: value for name, value in recipe.changed().items() if name in _SCALING_FIELDS}
        fields = ", ".join(f"{name}={spell(value)}" for name, value in used.items())
        raise InvalidInput(
            f"{fields}: the values would not be finite in dtype={recipe.dtype}; "
            "use a narrower range or a wider dtype"
        )
    return None if recipe.noisy else LookupTables.of(processor, channels)


def _linear_tables(recipe: Recipe, channels: int) -> Tables | None:
    """Return `Processor`'s tables, to the bit, if the recipe only scales levels in float32."""
    others = recipe.changed().keys() & {"bits", "dequantize", "gaussian", "logit", "normalize"}
    if others or recipe.dtype not in ("float32", "uint8"):
        return None
    if recipe.dtype == "uint8":
        return Tables(values=[list(range(256))] * channels, log_det=[[0] * 256] * channels)
    mean, std = (np.broadcast_to(x, channels)[:, None] for x in (recipe.mean or 0, recipe.std or 1))
    with np.errstate(all="ignore"):
        low, width = np.array([recipe.low, recipe.high - recipe.low], np.float32)
        y = low + width * (np.arange(256, dtype=np.float32) / np.float32(255))
        narrow = np.array([mean, std], np.float32)
        y = (y - narrow[0]) / narrow[1]
        log_det = (math.log(recipe.high - recipe.low) - np.log(std)).astype(np.float32)
        if not all(
            np.isfinite(each).all() for each in (y, narrow, log_det, np.float32(recipe.high))
        ):
            return None
    return Tables(values=y.tolist(), log_det=log_det.repeat(256, 1).tolist())


def _is_finite(processor: "Processor", channels: int) -> bool:
    import torch

    recipe = processor.recipe
    if recipe.dtype == "uint8":
        return True
    reach = recipe.gaussian * MAX_NORMAL
    numbers = [reach, recipe.low, recipe.high, recipe.high - recipe.low]
    numbers += [*(recipe.mean or ()), *(recipe.std or ())]
    if max(map(abs, numbers)) > torch.finfo(torch.float32).max or (recipe.logit or 1) < _MIN_LOGIT:
        return False
    if recipe.noisy:
        # Every step is monotonic, so the extremes of x give the extremes of y.
        top = 1 - 2**-recipe.bits if recipe.dequantize == "edge" else 1
        y, log_det = processor.stretch(torch.tensor([-reach, top + reach]).expand(channels, 1, 2))
    else:
        y, log_det = processor.tables(channels)
    return bool(y.to(getattr(torch, recipe.dtype)).isfinite().all() and log_det.isfinite().all())
