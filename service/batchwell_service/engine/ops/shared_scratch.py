"""Applies the calls of several views to images that are loaded once.

A sample has three slots: its stored image, which no call may change, and two that each view uses
in turn. A call that changes a shape reads one slot and writes another, so it may read the stored
image where it lies. Any other might work in place, and is given a copy.
"""

from collections.abc import Callable, Sequence

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.images import SLACK, Images, copy_out
from batchwell_service.engine.ops import scratch
from batchwell_service.engine.ops.draws import Call, Draws
from batchwell_service.engine.ops.shapes import image_bytes

# Larger than one view's, since every view pays Python's cost of its calls for each part.
_PART_BYTES = 12 << 20


def scratch_bytes(samples: int, bounds: Sequence[scratch.SampleBytes], threads: int) -> int:
    """Return the most memory that `apply_views` takes, for views within these bounds."""
    stored, made, working = map(max, zip(*bounds, strict=True))
    each_bytes = stored + 2 * made + 7 * SLACK + working
    return scratch.scratch_bytes(samples, each_bytes, threads, _PART_BYTES)


def apply_views(
    views: Sequence[tuple[Draws, scratch.Transfer]],
    shapes: NDArray,
    load: Callable[[Images, slice, NDArray], None],
    threads: int,
    loading_bytes: NDArray,
) -> None:
    """Load all that any view reads. Then run each view's calls, and store its result."""
    reads = np.stack([draws.windows for draws, _ in views])
    windows = np.where((True, False, True, False), reads.min(0), reads.max(0))
    made_bytes = scratch.with_slack(np.max([draws.made_bytes for draws, _ in views], 0))
    slot_bytes = np.stack((scratch.with_slack(image_bytes(shapes)), 2 * made_bytes), 1)
    planned = [([_copy_where_needed(d.calls, shapes), *d.calls], store) for d, store in views]

    def run(part: slice) -> None:
        loaded = scratch.allocate(slot_bytes[part], shapes[part])
        load(loaded, part, windows[part])
        stored, third = loaded.slots[:, 0], loaded.slots[:, 1] + made_bytes[part]
        for calls, store in planned:
            images = loaded._replace(slots=loaded.slots.copy(), shapes=loaded.shapes.copy())
            other = images.slots[:, 1]
            for call in scratch.calls_in(calls, part, len(shapes)):
                scratch.apply_call(call, images, part)
                np.copyto(other, third, where=other == stored)
            store(images, part)

    scratch.in_parts(run, slot_bytes, shapes, loading_bytes, threads, _PART_BYTES)


def _copy_where_needed(calls: Sequence[Call], shapes: NDArray) -> Call:
    """Return a call that copies the samples whose first call keeps their shape."""
    keeps, untouched = np.zeros(len(shapes), bool), np.ones(len(shapes), bool)
    for call in calls:
        first = call.part(untouched[call.rows])
        keeps[first.rows] = (first.new_shapes == shapes[first.rows]).all(1)
        untouched[call.rows] = False
        if not untouched.any():
            break
    return Call(_copy, keeps.nonzero()[0], shapes[keeps], {})


def _copy(images: Images) -> None:
    slots = images.slots[images.rows]
    copy_out(images, images.levels, slots[:, 1].copy())
    images.slots[images.rows] = slots[:, ::-1]
