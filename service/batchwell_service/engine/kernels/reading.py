"""Reads many images from a file in one call. A call for each would wait for the GIL each time."""

from numba import types

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel
from batchwell_service.engine.kernels.images import Images, current, plane

_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.intp, types.int64)
)


@kernel
def read_windows(images: Images, descriptor: int, starts: NDArray, windows: NDArray) -> int:
    """Fill the rows of each one's window. Return how many were done before a read fell short."""
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        first, stop = windows[i, 0] * shape[2], windows[i, 1] * shape[2]
        for channel in range(shape[0]):
            rows = plane(image, shape, channel)[first:stop]
            start = starts[i] + channel * shape[1] * shape[2] + first
            if _pread(descriptor, rows.ctypes.data, len(rows), start) != len(rows):
                return i
    return len(images.rows)
