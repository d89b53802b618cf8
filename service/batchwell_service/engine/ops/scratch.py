"""Applies a batch's calls, in parts that stay in the CPU's cache."""

from collections.abc import Callable, Iterator

import numpy as np

from batchwell._buffers import BufferPool
from batchwell._protocol.wire import Array
from batchwell_service.engine.kernels.images import SLACK, Images
from batchwell_service.engine.ops.draws import Draws

# Puts the images of these rows of the batch into scratch, or takes them from it.
Transfer = Callable[[Images, slice], None]

_PART_BYTES = 8 << 20
_KERNEL_COPIES = 3  # of one image: the most that a kernel allocates for itself

buffers = BufferPool(max_idle_bytes=64 << 20)


def scratch_bytes(samples: int, largest_bytes: int) -> int:
    """Return the most memory that `apply_calls` takes, if no image on the way is larger."""
    one = 2 * int(_slot_bytes(np.array(largest_bytes)))
    return min(samples * one, max(_PART_BYTES, one)) + _KERNEL_COPIES * largest_bytes


def apply_calls(draws: Draws, shapes: Array, load: Transfer, store: Transfer) -> None:
    """Load each sample, whose shape is in `shapes`, run its calls, and store the result."""
    slot_bytes = _slot_bytes(draws.largest_bytes)
    for part in _parts(2 * slot_bytes):
        images = _allocate(slot_bytes[part], shapes[part])
        load(images, part)
        for call in draws.calls:
            if len(images.rows) < len(shapes):
                call = call.part(slice(*call.rows.searchsorted((part.start, part.stop))))
            if len(call.rows):
                call.function(
                    images.only(call.rows - part.start, call.new_shapes), **call.arguments
                )
        store(images, part)
        del images  # before the next part takes its own


def _allocate(slot_bytes: Array, shapes: Array) -> Images:
    sizes, shapes = np.repeat(slot_bytes, 2), np.array(shapes, order="C")
    ends = np.cumsum(sizes) + SLACK
    slots = (ends - sizes).reshape(-1, 2)
    return Images(buffers.take(int(ends[-1])), slots, shapes, np.arange(len(shapes)), shapes)


def _slot_bytes(image_bytes: Array) -> Array:
    aligned: Array = -(-image_bytes // SLACK) * SLACK
    return aligned + SLACK


def _parts(sample_bytes: Array) -> Iterator[slice]:
    ends, start = np.cumsum(sample_bytes), 0
    while start < len(ends):
        room = ends[start] - sample_bytes[start] + _PART_BYTES
        stop = max(start + 1, int(ends.searchsorted(room, "right")))
        yield slice(start, stop)
        start = stop
