"""A resolved recipe as the arguments that both back ends' kernels take."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import float32

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey, shift_reach
from batchwell._core.protocol.plan import ErasedValue, Plan, Wire
from batchwell._core.recipe import Recipe
from batchwell._core.values.tables import LookupTables


class FlipAndShift(NamedTuple):
    """Whether to mirror half of the images, and how far to shift them, in 2^-16 of a pixel."""

    flip: bool
    reach_x: int
    reach_y: int

    @classmethod
    def of(cls, recipe: Recipe, height: int, width: int) -> "FlipAndShift":
        reach_x, reach_y = (
            shift_reach(recipe.pad_crop, recipe.translate, side) for side in (width, height)
        )
        return cls(recipe.flip, reach_x, reach_y)


class NoisySteps(NamedTuple):
    """The value steps of a recipe with noise. `Processor.stretch` has the formulas."""

    dropped_bits: int
    uniform: bool
    divisor: float32  # x = q / divisor, or (q + u) / divisor
    gaussian: float32
    logit_sign: float32  # 0 without logit; -1 for a > 1/2, which turns the map round
    offset: float32  # low, or the logit's margin
    width: float32  # high - low, or |1 - 2a|
    normalize: bool
    mean: NDArray
    std: NDArray
    log_det: float  # the part of an image's log-det that does not depend on x

    @classmethod
    @lru_cache(maxsize=128)
    def of(cls, recipe: Recipe, image_shape: tuple[int, int, int]) -> "NoisySteps":
        channels, rows, columns = image_shape
        if (a := recipe.logit) is None:
            sign, offset, width = 0, recipe.low, recipe.high - recipe.low
        else:
            sign, offset, width = (1 if a < 0.5 else -1), min(a, 1 - a), abs(1 - 2 * a)
        std = recipe.std or (1.0,) * channels
        return cls(
            dropped_bits=8 - recipe.bits,
            uniform=recipe.dequantize == "uniform",
            divisor=float32(2**recipe.bits - (recipe.dequantize == "none")),
            gaussian=float32(recipe.gaussian),
            logit_sign=float32(sign),
            offset=float32(offset),
            width=float32(width),
            normalize=recipe.mean is not None,
            mean=np.array(recipe.mean or (0.0,) * channels, float32),
            std=np.array(std, float32),
            log_det=rows * columns * sum(math.log(width) - math.log(each) for each in std),
        )


@dataclass(frozen=True)
class FinishArguments:
    """All that a back end needs to know about a job."""

    recipe: Recipe
    image_shape: tuple[int, int, int]  # with wire=ragged, the largest
    wire: Wire
    augment: bool
    key: EpochKey
    tables: LookupTables | None  # None for a recipe with noise
    erased_values: list[ErasedValue]  # for each of a sample's boxes

    @classmethod
    def for_pixels(cls, plan: Plan) -> "FinishArguments":
        """Return what is left to do with a plan's pixels. The epoch comes with each batch."""
        assert plan.image_shape
        low, high, split_id = plan.noise_key or (0, 0, 0)
        tables = LookupTables(plan.tables, plan.recipe.dtype) if plan.tables else None
        key = EpochKey(low, high, 0, split_id)
        return cls(plan.recipe, plan.image_shape, "values", False, key, tables, plan.erased_values)

    def at(self, shape: Sequence[int]) -> "FinishArguments":
        """Return them for images of another bucket."""
        channels, height, width = shape
        is_same = (channels, height, width) == self.image_shape
        return self if is_same else replace(self, image_shape=(channels, height, width))

    def runs(self, counters: NDArray) -> Iterator[tuple["FinishArguments", slice]]:
        """Divide a batch's rows by epoch. Only an endless batch has more than one."""
        epochs = counters[:, 1]
        starts = [0, *(np.flatnonzero(epochs[1:] != epochs[:-1]) + 1).tolist()]
        for start, stop in pairwise([*starts, len(epochs)]):
            key = self.key._replace(epoch=int(epochs[start]))
            yield replace(self, key=key), slice(start, stop)

    @cached_property
    def flip_and_shift(self) -> FlipAndShift:
        if not self.augment:
            return FlipAndShift(False, 0, 0)
        return FlipAndShift.of(self.recipe, *self.image_shape[1:])

    @cached_property
    def noisy_steps(self) -> NoisySteps:
        return NoisySteps.of(self.recipe, self.image_shape)
