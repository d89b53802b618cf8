"""From a model's log-probability of served values to bits for each dimension of the pixels."""

import math
from typing import Any

import numpy as np

from batchwell._core.recipe import Recipe
from batchwell._core.tensors import is_tensor
from batchwell.errors import InvalidInput


def bits_per_dim(recipe: Recipe, dimensions: int, log_prob: Any, log_det: Any) -> Any:
    """bits - (log_prob + log_det) / (D ln 2): the first term is the 1/L of quantization."""
    if recipe.gaussian or not (
        recipe.dequantize == "uniform" or (recipe.dequantize == "edge" and recipe.logit is None)
    ):
        raise InvalidInput(
            f"with dequantize={recipe.dequantize}, gaussian={recipe.gaussian} and "
            f"logit={recipe.logit}, a density bounds no probability of the pixels: use "
            "dequantize=uniform, or edge without logit, and no gaussian; or give discrete=True"
        )
    if log_det is None:
        raise InvalidInput("log_det is missing: give batch.log_det, or discrete=True")
    if str(getattr(log_det, "dtype", "")).endswith("float16"):
        raise InvalidInput(
            f"log_det is {log_det.dtype}, which keeps only three digits: give it in float32, as "
            "the loader does. In Lightning, use a mixed precision, such as 'bf16-mixed'"
        )
    shapes = tuple(np.shape(log_prob)), tuple(np.shape(log_det))
    if all(shapes) and shapes[0] != shapes[1]:  # (B,1) and (B,) would broadcast without a word
        raise InvalidInput(
            f"log_prob is {shapes[0]}, log_det {shapes[1]}: give one for each sample"
        )
    if is_tensor(log_prob):
        log_det = (
            log_det.to(log_prob.device) if is_tensor(log_det) else log_prob.new_tensor(log_det)
        )
    return recipe.bits - (log_prob + log_det) / (dimensions * math.log(2))
