"""Judgements on samples' values: which cannot be a model's, and which differ only by rounding.

Two samples differ if they are more than one level apart on average, or if more than 2% of their
values are. With fewer `bits`, the second test allows one bin. One of four samples may differ, since
rounding can tip a sampler's discrete choice.
"""

import math

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.recipe import Recipe, levels_per_bin
from batchwell.errors import InvalidInput

_FAR = 8  # standard deviations of the unit noise that an untrained model may give
_LOPSIDED = 8  # levels lie above the range, and a diverged model's values on both sides
_BRIGHT_SHARE = 0.01  # low enough for each of 5,000 MNIST digits
# For a small flow model of MNIST on a CPU, bfloat16 in place of float32 moved 1.3% of the values by
# more than a level, and ten more steps of training moved 14%.
_MOVED_SHARE = 0.02


def check_values(samples: NDArray, recipe: Recipe) -> None:
    """Refuse what would become black or white pictures without being the model's work."""
    if samples.dtype == np.uint8:
        return
    if not (finite := np.isfinite(samples)).all():
        raise InvalidInput(
            f"{samples.size - finite.sum():,} of these samples' {samples.size:,} values are NaN or "
            "infinite: the model or its sampler has diverged. `grid` shows such samples"
        )
    low, high = _value_range(recipe)
    if _look_like_levels(samples, low, high):
        raise InvalidInput(
            f"these {samples.dtype} samples reach {samples.max():.4g}, as levels of 0 to 255 do, "
            f"and the recipe's values lie from {low:.3g} to {high:.3g}: give them as the model "
            "makes them, or give levels as uint8"
        )


def differ(stored: NDArray, remade: NDArray, recipe: Recipe) -> bool:
    """Whether two samples' levels are further apart than rounding takes them.

    Rounding moves some values into the next bin. With few bits that is far, so the mean counts too.
    """
    if stored.shape != remade.shape:
        return True
    apart = np.abs(stored.astype(np.int16) - remade)
    moved = apart > math.ceil(levels_per_bin(recipe))
    return bool(apart.mean() > 1 or moved.mean() > _MOVED_SHARE)


def _look_like_levels(samples: NDArray, low: float, high: float) -> bool:
    margin = max(high - low, _FAR)
    if high + margin >= 255 or (largest := float(samples.max())) <= high + margin:
        return False
    values = samples.reshape(len(samples), -1).astype(np.float64)
    above, below = (values - high - margin).clip(0), (low - margin - values).clip(0)
    bright = (above > 0).mean(axis=1) > _BRIGHT_SHARE
    # Levels that were not clamped overshoot, but not without bound.
    return bool(
        largest < 4 * 255 and bright.mean() >= 0.5 and above.sum() > _LOPSIDED * below.sum()
    )


def _value_range(recipe: Recipe) -> tuple[float, float]:
    """Return the least and the greatest value of any channel, as `Processor.stretch` gives them."""
    if recipe.dtype == "uint8":
        return 0, 255
    ends = np.array([[recipe.low], [recipe.high]])
    if recipe.logit is not None:
        ends = np.array([[-1], [1]]) * math.log(1 / recipe.logit - 1)
    if recipe.mean and recipe.std:
        ends = (ends - np.array(recipe.mean)) / np.array(recipe.std)
    return float(ends.min()), float(ends.max())
