"""One sample's numbers, from a .npy file. Nothing is unpickled."""

import math

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.pillow import blaming
from batchwell._core.schema import Array
from batchwell.errors import InvalidInput
from batchwell_service.decoders.pages import open_data
from batchwell_service.store.columns.array import check_array


def read_array(data: str | bytes, name: str) -> NDArray:
    """Read a path, or a file's bytes. What cannot be stored is refused from its header."""
    formats = np.lib.format
    with blaming(name), open_data(data) as file:
        first = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        if dtype.hasobject:
            raise InvalidInput(f"{name} holds pickled objects: save an array of numbers")
        check_array(name, Array(dtype=dtype.name, shape=shape))
        nbytes = math.prod(shape) * dtype.itemsize
        if len(body := file.read(nbytes + 1)) != nbytes:
            raise ValueError("it is cut short" if len(body) < nbytes else "more follows its array")
    array = np.frombuffer(body, dtype).reshape(shape, order="F" if by_columns else "C")
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)
