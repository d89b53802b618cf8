"""The types of arrays."""

from typing import Any

import numpy as np

NDArray = np.ndarray[Any, np.dtype[Any]]
Arrays = dict[str, NDArray]  # a document's tensors, by name
Bytes = np.ndarray[Any, np.dtype[np.uint8]]
