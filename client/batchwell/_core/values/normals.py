"""The noise in erased boxes: 16 random bits choose one of 65,536 equally likely normal values.

Looking a value up, unlike computing it, gives the same bits on a GPU as on a CPU.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

from batchwell._core.arrays import NDArray


@cache
def normals(dtype: str) -> NDArray:
    """Return the bits of the quantiles (k + 1/2) / 2^16, rounded to float32 and then the dtype."""
    shares = (np.arange(2**16) + 0.5) / 2**16
    values = np.array(list(map(NormalDist().inv_cdf, shares.tolist())), np.float32)
    if dtype == "float16":
        return values.astype(np.float16).view(np.uint16)
    bits = values.view(np.uint32)
    if dtype == "bfloat16":  # to the nearest, and ties to even
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return bits
