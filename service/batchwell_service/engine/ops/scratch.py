"""Applies a batch's calls in parts, which stay in the CPU's cache and bound the memory."""

from collections.abc import Callable, Iterator

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.buffers import BufferPool
from batchwell_service.engine.kernels.images import SLACK, Images
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.shapes import image_bytes
from batchwell_service.engine.scheduler import in_parallel, take_turns

# Puts the images of these rows of the batch into scratch, or takes them from it.
Transfer = Callable[[Images, slice], None]

_PART_BYTES = 8 << 20

buffers = BufferPool(max_idle_bytes=128 << 20, max_idle_buffers=128)  # for frames too


def sample_bytes(stored_bytes: int, made_bytes: int, working_bytes: int) -> int:
    """Return what one sample needs: two slots, and what its decoder or a kernel allocates."""
    return max(stored_bytes, made_bytes) + made_bytes + 4 * SLACK + working_bytes


def scratch_bytes(samples: int, each_bytes: int, threads: int = 1) -> int:
    """Return the most memory that `apply_calls` takes, if no sample needs more than this."""
    return min(samples * each_bytes, max(_allowance(threads), _PART_BYTES + each_bytes))


def apply_calls(
    draws: Draws,
    shapes: NDArray,
    load: Transfer,
    store: Transfer,
    threads: int = 1,
    loading_bytes: NDArray | None = None,
) -> None:
    """Load each sample, whose shape is in `shapes`, run its calls, and store the result."""
    first_bytes = np.maximum(image_bytes(shapes), draws.made_bytes)
    slot_bytes = -(-np.stack((first_bytes, draws.made_bytes), 1) // SLACK) * SLACK + SLACK

    def run(part: slice) -> None:
        images = _allocate(slot_bytes[part], shapes[part])
        load(images, part)
        for call in draws.calls:
            if len(images.rows) < len(shapes):
                call = call.part(slice(*call.rows.searchsorted((part.start, part.stop))))
            if len(call.rows):
                take_turns()
                call.function(
                    images.only(call.rows - part.start, call.new_shapes), **call.arguments
                )
        store(images, part)

    both_bytes = slot_bytes[:, 0] + slot_bytes[:, 1]
    parts = list(_parts(both_bytes, _PART_BYTES // 2 if threads > 1 else _PART_BYTES))
    if threads > 1 and len(parts) > 1:
        working_bytes = np.maximum(
            first_bytes // shapes[:, 0], 0 if loading_bytes is None else loading_bytes
        )
        most = max(both_bytes[part].sum() + working_bytes[part].max() for part in parts)
        threads = min(threads, _allowance(threads) // int(most))
    in_parallel(run, parts, threads)


def _allowance(threads: int) -> int:
    """How much the parts under way may hold together. With a larger one, they run one at a time."""
    return 2 * threads * _PART_BYTES if threads > 1 else 0


def _allocate(slot_bytes: NDArray, shapes: NDArray) -> Images:
    ends, shapes = np.cumsum(slot_bytes) + SLACK, np.array(shapes, order="C")
    slots = ends.reshape(-1, 2) - slot_bytes
    return Images(buffers.take(int(ends[-1])), slots, shapes, np.arange(len(shapes)), shapes)


def _parts(sample_bytes: NDArray, part_bytes: int) -> Iterator[slice]:
    ends, start = np.cumsum(sample_bytes), 0
    while start < len(ends):
        room = ends[start] - sample_bytes[start] + part_bytes
        stop = max(start + 1, int(ends.searchsorted(room, "right")))
        yield slice(start, stop)
        start = stop
