"""Turns requests into jobs, and runs a job's stages to make its batches."""

from collections.abc import Iterable

import numpy as np

from batchwell._protocol.plan import Wire
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import LENGTH_BYTES, Array, Arrays, Bytes, Header, pack_length
from batchwell.errors import InvalidInput, TooLarge
from batchwell.recipe import Recipe
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.finish.arguments import FinishArguments
from batchwell_service.engine.finish.backend import Backend, Unfinished
from batchwell_service.engine.finish.tables import checked_tables
from batchwell_service.engine.job import Job
from batchwell_service.engine.kernels.resample import resized_shape
from batchwell_service.engine.load.levels import load_levels
from batchwell_service.engine.select.sampler import Sampler
from batchwell_service.store.dataset import Dataset

_LEAD = 64  # room for a frame's length that keeps the document aligned


class Engine:
    """Makes batches with one back end. Many threads may use it at once."""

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
        tables = checked_tables(recipe, image_shape[0])
        if wire == "pixels" and recipe.noisy:
            raise InvalidInput("wire=pixels cannot carry a recipe with noise: use wire=values")
        sampler = Sampler(dataset, selection, self.cache)
        augment = bool(sampler.selection.augment)
        finish = FinishArguments(recipe, image_shape, wire, augment, sampler.key, tables)
        return Job(dataset, sampler, finish)

    def render(self, job: Job, steps: Iterable[int], framed: bool = False) -> list[Bytes]:
        """Return a safetensors document for each step, after its length if `framed`."""
        frames, batches = [], []
        split, shape = job.sampler.split, job.finish.image_shape
        for step in steps:
            frame, tensors = self._empty_frame(job.header(step))
            indices, real = job.sampler.indices(step)
            tensors["indices"][:] = indices
            tensors["mask"][:] = real
            _write_labels(split.labels[indices], tensors["labels"])
            levels = load_levels(job.dataset, split, indices, shape, self.cache)
            images = tensors["pixels" if job.finish.wire == "pixels" else "images"]
            batches.append(Unfinished(levels, indices, images, tensors.get("log_det")))
            frames.append(frame if framed else frame[LENGTH_BYTES:])
        self.backend.finish(job.finish, batches)
        return frames

    def _empty_frame(self, header: Header) -> tuple[Bytes, Arrays]:
        """Return a frame with its length and header written, and views of its tensors."""
        buffer = self.backend.allocate(_LEAD + header.document_bytes)
        frame = buffer[_LEAD - LENGTH_BYTES :]
        opening = pack_length(header.document_bytes) + header.encoded
        frame.data[: len(opening)] = opening
        return frame, header.views(buffer[_LEAD:])


def _write_labels(labels: Array, out: Array) -> None:
    out[:] = labels if out.ndim == 1 else labels[:, None] == np.arange(out.shape[1])
