"""What `Processor` says about a recipe before any kernel runs: its tables, and whether it fits."""

from functools import lru_cache

import torch

from batchwell._core.keys import MAX_NORMAL
from batchwell._core.parameters import spell
from batchwell._core.processor import Processor
from batchwell._core.recipe import Recipe
from batchwell._core.values.tables import LookupTables
from batchwell.errors import InvalidInput

_MIN_LOGIT = 1e-37  # the kernels' logarithm takes normal float32 numbers only
_SCALING_FIELDS = ("gaussian", "logit", "low", "high", "mean", "std")


@lru_cache(maxsize=128)
def checked_tables(recipe: Recipe, channels: int) -> LookupTables | None:
    """Return a resolved recipe's tables, or None if it has noise. Refuse one that overflows."""
    processor = Processor(recipe)
    if not _is_finite(processor, channels):
        used = {name: value for name, value in recipe.changed().items() if name in _SCALING_FIELDS}
        fields = ", ".join(f"{name}={spell(value)}" for name, value in used.items())
        raise InvalidInput(
            f"{fields}: the values would not be finite in dtype={recipe.dtype}; "
            "use a narrower range or a wider dtype"
        )
    return None if recipe.noisy else LookupTables.of(processor, channels)


def _is_finite(processor: Processor, channels: int) -> bool:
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
