"""A model's samples, in whatever form, as an array."""

from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.tensors import is_tensor
from batchwell.batch import Batch
from batchwell.errors import InvalidInput


def as_array(samples: Any) -> NDArray:
    """Return a model's samples as an array, from any device, with or without a gradient."""
    samples = samples.images if isinstance(samples, Batch) else samples
    if is_tensor(samples):
        narrow = samples.is_floating_point() and samples.element_size() < 4
        samples = (samples.float() if narrow else samples).numpy(force=True)
    elif isinstance(samples, list | tuple):
        if len({np.shape(sample) for sample in samples}) != 1:
            raise InvalidInput("a list of samples must hold images of one shape")
        samples = [as_array(sample) for sample in samples]
    array = np.asarray(samples)
    if array.dtype.kind not in "fiu":
        raise InvalidInput(f"samples must be floats or integers, not {array.dtype}")
    return array
