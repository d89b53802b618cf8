"""Where a back end finds a job's pixels at the recipe's size."""

import numpy as np

from batchwell.wire import Array
from batchwell_service.engine.job import Job
from batchwell_service.engine.resize import resize


def find_levels(job: Job, indices: Array) -> tuple[Array, Array]:
    """Return a read-only NCHW array, and the rows of it that hold these stored samples."""
    images = job.split.images
    if job.image_shape == images.shape[1:]:
        return images, indices
    resized, rows = np.empty((len(indices), *job.image_shape), np.uint8), np.arange(len(indices))
    resize(images, indices, resized, rows)
    resized.flags.writeable = False  # numba would compile each kernel again for a writable array
    return resized, rows
