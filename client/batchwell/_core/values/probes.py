"""Small batches that between them use every field of a recipe. A GPU must give the CPU's."""

from typing import Any, get_args

import numpy as np
import torch
from pydantic.fields import FieldInfo

from batchwell._core.arrays import NDArray
from batchwell._core.recipe import Recipe

SEED, EPOCH = 2**63 + 5, 2**31 + 3
BASES = Recipe(flip=True, pad_crop=2), Recipe(flip=True, dequantize="uniform")


def probe_levels() -> NDArray:
    """An image is more than one block of the GPU's kernel, and its rows are not whole vectors."""
    return (np.arange(4 * 3 * 18 * 21) * 7 % 251).astype(np.uint8).reshape(4, 3, 18, 21)


def probe_boxes() -> NDArray:
    """Two for each image, with their keys. The largest is more than one block, and one is empty."""
    return np.array(
        [[(n, 1, 18 - 6 * n, 20, 2**32 - 1 - n, 2**31), (3, n, 2, 5, n, 7)] for n in range(4)]
    )


def probe_recipes() -> list[Recipe]:
    """Vary one field of each base recipe at a time. A new field joins by having an example."""
    return [
        base.override(**{name: value})
        for base in BASES
        for name, field in Recipe.model_fields.items()
        for value in _values_of(field)
    ]


def _values_of(field: FieldInfo) -> list[Any]:
    """Return a field's examples, or all the choices that it has."""
    if field.annotation is bool:
        return [True]
    return field.examples or [each for each in get_args(field.annotation) if isinstance(each, str)]


def agree(theirs: torch.Tensor, ours: torch.Tensor, noisy: bool) -> bool:
    if not (noisy and ours.is_floating_point()):
        return torch.equal(theirs, ours)
    # x may differ by 1e-6, which the probes stretch at most 20 times, and so may the last bit.
    return torch.allclose(theirs, ours, max(torch.finfo(ours.dtype).eps, 1e-6), 2e-5)
