"""Applies a batch's calls in parts, which stay in the CPU's cache and bound the memory."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from batchwell._buffers import BufferPool
from batchwell._protocol.wire import Array
from batchwell_service.engine.kernels.images import SLACK, Images
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.shapes import image_bytes

# Puts the images of these rows of the batch into scratch, or takes them from it.
Transfer = Callable[[Images, slice], None]

_PART_BYTES = 8 << 20

buffers = BufferPool(max_idle_bytes=64 << 20)


class Workers(NamedTuple):
    """Threads that share the parts of one batch. Small images are not worth the hand-over."""

    pool: ThreadPoolExecutor
    threads: int


def sample_bytes(stored_bytes: int, made_bytes: int, working_bytes: int) -> int:
    """Return what one sample needs: two slots, and what its decoder or a kernel allocates."""
    return max(stored_bytes, made_bytes) + made_bytes + 4 * SLACK + working_bytes


def scratch_bytes(samples: int, each_bytes: int, workers: Workers | None) -> int:
    """Return the most memory that `apply_calls` takes, if no sample needs more than this."""
    return min(samples * each_bytes, max(_allowance(workers), _PART_BYTES + each_bytes))


def apply_calls(
    draws: Draws,
    shapes: Array,
    load: Transfer,
    store: Transfer,
    workers: Workers | None = None,
    loading_bytes: Array | None = None,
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
                call.function(
                    images.only(call.rows - part.start, call.new_shapes), **call.arguments
                )
        store(images, part)

    both_bytes = slot_bytes[:, 0] + slot_bytes[:, 1]
    parts = list(_parts(both_bytes, _PART_BYTES // 2 if workers else _PART_BYTES))
    if not workers or len(parts) == 1:
        for part in parts:
            run(part)
        return
    working_bytes = np.maximum(
        first_bytes // shapes[:, 0], 0 if loading_bytes is None else loading_bytes
    )
    _run_on(
        workers, run, [(part, both_bytes[part].sum() + working_bytes[part].max()) for part in parts]
    )


def _allowance(workers: Workers | None) -> int:
    """How much the parts under way may hold together. One that is larger runs alone."""
    return 2 * workers.threads * _PART_BYTES if workers else 0


def _run_on(workers: Workers, run: Callable[[slice], None], parts: list[tuple[slice, int]]) -> None:
    under_way: deque[tuple[Future[None], int]] = deque()
    try:
        for part, nbytes in parts:
            while under_way and nbytes + sum(each for _, each in under_way) > _allowance(workers):
                under_way.popleft()[0].result()
            under_way.append((workers.pool.submit(run, part), nbytes))
        while under_way:
            under_way.popleft()[0].result()
    finally:
        wait([future for future, _ in under_way])  # the request's lease must outlast their memory


def _allocate(slot_bytes: Array, shapes: Array) -> Images:
    ends, shapes = np.cumsum(slot_bytes) + SLACK, np.array(shapes, order="C")
    slots = ends.reshape(-1, 2) - slot_bytes
    return Images(buffers.take(int(ends[-1])), slots, shapes, np.arange(len(shapes)), shapes)


def _parts(sample_bytes: Array, part_bytes: int) -> Iterator[slice]:
    ends, start = np.cumsum(sample_bytes), 0
    while start < len(ends):
        room = ends[start] - sample_bytes[start] + part_bytes
        stop = max(start + 1, int(ends.searchsorted(room, "right")))
        yield slice(start, stop)
        start = stop
