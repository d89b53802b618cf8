"""Between numpy and torch. torch is imported only when a caller needs it."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.dtypes import numpy_lacks
from batchwell.errors import InvalidInput

if TYPE_CHECKING:
    import torch

_UINT16 = np.dtype(np.uint16)


def require_torch(for_what: str) -> None:
    try:
        import torch  # noqa: F401
    except ImportError:
        raise InvalidInput(f"{for_what} needs torch, which is not installed") from None


def as_tensor(array: NDArray, dtype: str | None = None) -> "torch.Tensor":
    """Share an array that holds a dtype's bits with torch. Without one, uint16 is bfloat16."""
    import torch

    tensor = torch.from_numpy(array)
    dtype = dtype or ("bfloat16" if array.dtype == _UINT16 else "")
    return tensor.view(getattr(torch, dtype)) if numpy_lacks(dtype) else tensor


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
