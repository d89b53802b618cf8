"""Where a back end finds a job's pixels at the recipe's size."""

import math

import numpy as np

from batchwell.wire import Array
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.job import Job
from batchwell_service.engine.resize import resize


def find_levels(job: Job, indices: Array, cache: ByteCache) -> tuple[Array, Array]:
    """Return a read-only NCHW array, and the rows of it that hold these stored samples."""
    stored, shape = job.split.images, job.image_shape
    if shape == stored.shape[1:]:
        return stored, indices

    # A cached split is filled as its samples are first asked for, so no request waits for all of
    # it. Two threads may resize the same sample, but they write the same bytes.
    cached = cache.get_if_room(
        ("resized", job.dataset.manifest.fingerprint, job.split.name, shape),
        len(stored) * (math.prod(shape) + 1),
        lambda: (np.empty((len(stored), *shape), np.uint8), np.zeros(len(stored), bool)),
    )
    if cached:
        (resized, done), rows = cached, indices
        if len(missing := indices[~done[indices]]):
            resize(stored, missing, resized, missing)
            done[missing] = True
    else:
        resized, rows = np.empty((len(indices), *shape), np.uint8), np.arange(len(indices))
        resize(stored, indices, resized, rows)
    resized = resized.view()
    resized.flags.writeable = False  # numba would compile each kernel again for a writable array
    return resized, rows
