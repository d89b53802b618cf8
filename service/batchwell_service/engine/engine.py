"""Turns requests into jobs, and jobs into finished documents."""

from collections.abc import Iterable

import numpy as np

from batchwell.errors import TooLarge
from batchwell.plan import Selection, Wire
from batchwell.recipe import Recipe
from batchwell.wire import LENGTH_BYTES, Array, Bytes, pack_length
from batchwell_service.engine.backend import Backend, Target
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.job import Job
from batchwell_service.engine.members import find_members, source_split
from batchwell_service.engine.resize import resized_shape
from batchwell_service.engine.values import checked_lookup
from batchwell_service.store.dataset import Dataset

_LEAD = 64  # room for a frame's length that keeps the document aligned


class Engine:
    def __init__(self, backend: Backend, cache: ByteCache, max_side: int = 1024) -> None:
        self.backend = backend
        self.cache = cache
        self._max_side = max_side

    def job(self, dataset: Dataset, recipe: Recipe, selection: Selection, wire: Wire) -> Job:
        """Check a request with a resolved recipe. No memory is taken for its batches yet."""
        image_shape = resized_shape(dataset.manifest.image_shape, recipe.size)
        if max(image_shape[1:]) > self._max_side:
            raise TooLarge(
                f"size={recipe.size} gives images of {image_shape[1]}x{image_shape[2]}, past the "
                f"limit of {self._max_side} px a side: give a smaller size"
            )
        lookup = checked_lookup(recipe, image_shape[0])
        selection = selection.resolved()
        split = source_split(dataset, selection)
        members, samples = find_members(dataset, split, selection, self.cache)
        return Job(dataset, split, recipe, selection, wire, members, samples, image_shape, lookup)

    def render(self, job: Job, steps: Iterable[int], framed: bool = False) -> list[Bytes]:
        """Return a safetensors document for each step, after its length if `framed`."""
        documents, targets = [], []
        for step in steps:
            layout = job.layout(step)
            buffer = self.backend.allocate(_LEAD + layout.nbytes)
            frame, document = buffer[_LEAD - LENGTH_BYTES :], buffer[_LEAD:]
            opening = pack_length(layout.nbytes) + layout.header
            frame.data[: len(opening)] = opening
            documents.append(frame if framed else document)

            tensors = layout.views(document)
            indices, real = job.indices(step)
            tensors["indices"][:] = indices
            tensors["mask"][:] = real
            _write_labels(job.split.labels[indices], tensors["labels"])
            images = tensors["pixels" if job.wire == "pixels" else "images"]
            targets.append(Target(tensors["indices"], images, tensors.get("log_det")))
        self.backend.fill(job, targets)
        return documents


def _write_labels(labels: Array, out: Array) -> None:
    out[:] = labels if out.ndim == 1 else labels[:, None] == np.arange(out.shape[1])
