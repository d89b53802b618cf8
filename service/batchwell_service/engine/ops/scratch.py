"""Applies a batch's calls in parts, which stay in the CPU's cache and bound the memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.buffers import BufferPool
from batchwell_service.engine.kernels.images import SLACK, Images, copy_out
from batchwell_service.engine.ops.draws import Call, Draws
from batchwell_service.engine.ops.shapes import image_bytes
from batchwell_service.engine.scheduler import in_parallel, take_turns

# Puts the images of these rows of the batch into scratch, or takes them from it.
Transfer = Callable[[Images, slice], None]

_PART_BYTES = 8 << 20

buffers = BufferPool(max_idle_bytes=128 << 20, max_idle_buffers=128)  # for frames too


class SampleBytes(NamedTuple):
    """The most memory that one sample takes."""

    stored: int
    made: int  # the largest image that its calls make
    working: int  # what its decoder or a kernel allocates

    @property
    def total(self) -> int:
        """It has two slots."""
        return max(self.stored, self.made) + self.made + 4 * SLACK + self.working


def scratch_bytes(samples: int, each_bytes: int, threads: int = 1, part_bytes: int = 0) -> int:
    """Return the most memory that `in_parts` takes, if no sample needs more than this."""
    one_part = (part_bytes or _PART_BYTES) + each_bytes
    return min(samples * each_bytes, max(_allowance(threads), one_part))


def apply_calls(
    draws: Draws,
    shapes: NDArray,
    load: Transfer,
    store: Transfer,
    threads: int = 1,
    loading_bytes: NDArray | int = 0,
) -> None:
    """Load each sample, whose shape is in `shapes`, run its calls, and store the result."""
    first_bytes = np.maximum(image_bytes(shapes), draws.made_bytes)
    slot_bytes = with_slack(np.stack((first_bytes, draws.made_bytes), 1))

    def run(part: slice) -> None:
        images = allocate(slot_bytes[part], shapes[part])
        load(images, part)
        for call in calls_in(draws.calls, part, len(shapes)):
            apply_call(call, images, part)
        store(images, part)

    part_bytes = _PART_BYTES // 2 if threads > 1 else _PART_BYTES
    in_parts(run, slot_bytes, shapes, loading_bytes, threads, part_bytes)


def storing(
    sizes: NDArray,
    targets: Sequence[tuple[slice, NDArray]],
    write: Callable[[Images, NDArray, NDArray], None] = copy_out,
) -> Transfer:
    """Return what lays results of these sizes end to end, each share of them in its own array."""
    starts = np.cumsum(sizes) - sizes

    def store(images: Images, part: slice) -> None:
        for share, out in targets:
            first, stop = max(part.start, share.start), min(part.stop, share.stop)
            if first < stop:
                held = images.only(np.arange(first, stop) - part.start, images.shapes)
                write(
                    held, out.reshape(-1).view(np.uint8), starts[first:stop] - starts[share.start]
                )

    return store


def in_parts(
    run: Callable[[slice], None],
    slot_bytes: NDArray,
    shapes: NDArray,
    loading_bytes: NDArray | int,
    threads: int,
    part_bytes: int,
) -> None:
    """Run every part of a batch, as many at once as the memory allows."""
    both_bytes = slot_bytes[:, 0] + slot_bytes[:, 1]
    parts = list(_parts(both_bytes, part_bytes))
    if threads > 1 and len(parts) > 1:
        working_bytes = np.maximum(slot_bytes.max(1) // shapes[:, 0], loading_bytes)
        most = max(both_bytes[part].sum() + working_bytes[part].max() for part in parts)
        threads = min(threads, _allowance(threads) // int(most))
    in_parallel(run, parts, threads)


def calls_in(calls: Sequence[Call], part: slice, samples: int) -> Iterator[Call]:
    """Yield what the calls of a batch of so many samples do to a part of it."""
    for call in calls:
        if part.stop - part.start < samples:
            call = call.part(slice(*call.rows.searchsorted((part.start, part.stop))))
        if len(call.rows):
            yield call


def apply_call(call: Call, images: Images, part: slice) -> None:
    take_turns()
    call.function(images.only(call.rows - part.start, call.new_shapes), **call.arguments)


def with_slack(nbytes: NDArray) -> NDArray:
    """Return the sizes of slots for images of these sizes."""
    slot_bytes: NDArray = -(-nbytes // SLACK) * SLACK + SLACK
    return slot_bytes


def allocate(slot_bytes: NDArray, shapes: NDArray) -> Images:
    ends, shapes = np.cumsum(slot_bytes) + SLACK, np.array(shapes, order="C")
    slots = ends.reshape(-1, 2) - slot_bytes
    return Images(buffers.take(int(ends[-1])), slots, shapes, np.arange(len(shapes)), shapes)


def _allowance(threads: int) -> int:
    """How much the parts under way may hold together. With a larger one, they run one at a time."""
    return 2 * threads * _PART_BYTES if threads > 1 else 0


def _parts(sample_bytes: NDArray, part_bytes: int) -> Iterator[slice]:
    ends, start = np.cumsum(sample_bytes), 0
    while start < len(ends):
        room = ends[start] - sample_bytes[start] + part_bytes
        stop = max(start + 1, int(ends.searchsorted(room, "right")))
        yield slice(start, stop)
        start = stop
