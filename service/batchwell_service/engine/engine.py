"""Turns requests into jobs, and runs a job's stages to make its batches."""

import math
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from batchwell._protocol.plan import Wire
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import LENGTH_BYTES, Array, Arrays, Bytes, Header, pack_length
from batchwell.errors import InvalidInput, TooLarge
from batchwell.recipe import Recipe
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.finish.arguments import FinishArguments
from batchwell_service.engine.finish.backend import Backend, Unfinished
from batchwell_service.engine.finish.erasing import checked_erased_values, erase_boxes
from batchwell_service.engine.finish.tables import checked_tables
from batchwell_service.engine.job import Job
from batchwell_service.engine.load.levels import Levels, load_levels, resized_shape
from batchwell_service.engine.ops.pipeline import apply_to_rows, pipeline_for
from batchwell_service.engine.ops.scratch import buffers
from batchwell_service.engine.select.sampler import Sampler
from batchwell_service.store.dataset import Dataset, read_only

_LEAD = 64  # room for a frame's length that keeps the document aligned


class Engine:
    """Makes batches with one back end. Many threads may use it at once."""

    def __init__(self, backend: Backend, cache: ByteCache, max_side: int = 1024) -> None:
        self.backend = backend
        self.cache = cache
        self._max_side = max_side

    def job(self, dataset: Dataset, recipe: Recipe, selection: Selection, wire: Wire) -> Job:
        """Check a request with a resolved recipe. No memory is taken for its batches yet."""
        stored_shape = dataset.manifest.image_shape
        pipeline = pipeline_for(recipe.ops, stored_shape) if recipe.ops else None
        image_shape = (
            pipeline.output_shape if pipeline else resized_shape(stored_shape, recipe.size)
        )
        if max(image_shape[1:]) > self._max_side:
            cause = "ops give" if pipeline else f"size={recipe.size} gives"
            raise TooLarge(
                f"{cause} images of {image_shape[1]}x{image_shape[2]}, past the limit of "
                f"{self._max_side} px a side: give a smaller size"
            )
        values = pipeline.erased_values if pipeline else ()
        erased = checked_erased_values(values, image_shape[0], recipe.dtype)
        tables = checked_tables(recipe, image_shape[0])
        if wire == "pixels" and recipe.noisy:
            raise InvalidInput("wire=pixels cannot carry a recipe with noise: use wire=values")
        sampler = Sampler(dataset, selection, self.cache)
        augment = bool(sampler.selection.augment)
        finish = FinishArguments(recipe, image_shape, wire, augment, sampler.key, tables, erased)
        return Job(dataset, sampler, pipeline, finish)

    def render(self, job: Job, steps: Iterable[int], framed: bool = False) -> list[Bytes]:
        """Return a safetensors document for each step, after its length if `framed`."""
        frames, batches = zip(*(self._select(job, step) for step in steps), strict=True)
        # The steps go through the middle stages together, to share what Python costs there.
        levels, boxes = self._load_and_transform(
            job, np.concatenate([each["indices"] for each in batches])
        )
        ends = list(accumulate(len(each["indices"]) for each in batches))
        parts = list(map(slice, [0, *ends], ends))
        images = "pixels" if job.finish.wire == "pixels" else "images"
        unfinished = [
            Unfinished(levels.part(part), each["indices"], each[images], each.get("log_det"))
            for each, part in zip(batches, parts, strict=True)
        ]
        self.backend.finish(job.finish, unfinished)
        if boxes is not None:
            for batch, part in zip(batches, parts, strict=True):
                if "erased" in batch:  # the trainer makes the values, and so erases too
                    batch["erased"][:] = boxes[part]
                else:
                    erase_boxes(job.finish, boxes[part], batch["images"])
        return [frame if framed else frame[LENGTH_BYTES:] for frame in frames]

    def _select(self, job: Job, step: int) -> tuple[Bytes, Arrays]:
        """Return a step's frame and its tensors, of which indices, mask and labels are filled."""
        frame, tensors = self._empty_frame(job.header(step))
        indices, real = job.sampler.indices(step)
        tensors["indices"][:] = indices
        tensors["mask"][:] = real
        _write_labels(job.sampler.split.labels[indices], tensors["labels"])
        return frame, tensors

    def _load_and_transform(self, job: Job, indices: Array) -> tuple[Levels, Array | None]:
        """Return the samples' levels after any `ops`, and the boxes that are to be erased."""
        split, shape = job.sampler.split, job.finish.image_shape
        if not job.pipeline:
            return load_levels(job.dataset, split, indices, shape, self.cache), None
        draws, rows = job.draw(indices), np.arange(len(indices))
        out = buffers.take(len(indices) * math.prod(shape)).reshape(-1, *shape)
        apply_to_rows(draws, split.images, indices, out, rows)
        return Levels(read_only(out), rows), np.stack(draws.erasures, 1) if draws.erasures else None

    def _empty_frame(self, header: Header) -> tuple[Bytes, Arrays]:
        """Return a frame with its length and header written, and views of its tensors."""
        buffer = self.backend.allocate(_LEAD + header.document_bytes)
        frame = buffer[_LEAD - LENGTH_BYTES :]
        opening = pack_length(header.document_bytes) + header.encoded
        frame.data[: len(opening)] = opening
        return frame, header.views(buffer[_LEAD:])


def _write_labels(labels: Array, out: Array) -> None:
    out[:] = labels if out.ndim == 1 else labels[:, None] == np.arange(out.shape[1])
