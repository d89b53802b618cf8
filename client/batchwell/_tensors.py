"""Between numpy and torch. torch is imported only when a caller needs it."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.batch import Batch
from batchwell.errors import InvalidInput

if TYPE_CHECKING:
    import torch


def require_torch(for_what: str) -> None:
    try:
        import torch  # noqa: F401
    except ImportError:
        raise InvalidInput(f"{for_what} needs torch, which is not installed") from None


def as_tensor(array: Array) -> "torch.Tensor":
    """Share an array from the wire with torch. uint16 there is bfloat16."""
    import torch

    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(samples: Any) -> Array:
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
