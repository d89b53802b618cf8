"""Turns requests into jobs, and runs a job's stages to make its batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, groupby

import numpy as np

from batchwell._core.arrays import Arrays, Bytes, NDArray
from batchwell._core.protocol.axes import Axes, channels_last
from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.wire import LENGTH_BYTES, pack_length
from batchwell._core.recipe import Recipe
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.cpu.launch import erase
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.backends.backend import Backend, Unfinished
from batchwell_service.engine.backends.erasing import checked_erased_values
from batchwell_service.engine.backends.lookup_tables import checked_tables
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.job import Job
from batchwell_service.engine.load.levels import Levels, load_levels, resized_shape
from batchwell_service.engine.ops.scratch import buffers
from batchwell_service.engine.scheduler import parts_in_turns, take_turns
from batchwell_service.engine.select.lists import Lists
from batchwell_service.engine.select.sampler import Run, Sampler
from batchwell_service.engine.transformer import Transformer
from batchwell_service.store.version import Split, StoredVersion, read_only

_STEPS_AHEAD = 2
_MOVED_BYTES = 256 << 10  # at a time, so that the copy stays in the CPU's cache
_ERASED_BYTES, _ADVISED_SAMPLES = 32 << 20, 4096  # in one turn
_LEAD = 64  # room for a frame's length that keeps the document aligned


class Engine:
    """Makes batches with one back end. Many threads may use it at once."""

    def __init__(
        self, backend: Backend, cache: ByteCache, max_side: int = 1024, threads: int = 1
    ) -> None:
        self.backend = backend
        self.cache = cache
        self._max_side, self._threads = max_side, threads

    def job(
        self,
        dataset: StoredVersion,
        recipe: Recipe,
        selection: Selection,
        wire: Wire,
        lists: Lists | None = None,
        axes: Axes = "NCHW",
        class_count: int | None = None,
    ) -> Job:
        """Check a request with a resolved recipe. No memory is taken for its batches yet."""
        sampler = Sampler(dataset, selection, self.cache, lists)
        split, transformer = sampler.split, None
        if isinstance(split, Split) and not recipe.ops and wire != "ragged":
            image_shape = resized_shape(split.images.shape[1:], recipe.size)
        else:
            transformer = Transformer(dataset, sampler, recipe, self.cache, self._threads)
            if selection.augment is False and transformer.pipeline.random:
                raise InvalidInput(
                    f"augment=false cannot switch off random steps: {recipe.ops}. Give ops or a "
                    "transform without them, or leave augment out"
                )
            if wire == "ragged":
                _check_only_levels(recipe, transformer)
                if axes != "NCHW":
                    raise InvalidInput("wire=ragged and axes exclude each other: give only one")
                if selection.endless:
                    raise InvalidInput("wire=ragged and endless exclude each other: give only one")
                image_shape = tuple(transformer.bounds.outputs.table[-1].tolist())
            else:
                image_shape = transformer.settled_shape(dataset.name)
        if max(image_shape[1:]) > self._max_side and wire != "ragged":
            cause = "ops give" if recipe.ops else f"size={recipe.size} gives"
            raise TooLarge(
                f"{cause} images of {image_shape[1]}x{image_shape[2]}, past the limit of "
                f"{self._max_side} px a side: give a smaller size"
            )
        values = transformer.pipeline.erased_values if transformer else ()
        erased = checked_erased_values(values, image_shape[0], recipe.dtype)
        tables = checked_tables(recipe, image_shape[0])
        augment = bool(sampler.selection.augment)
        finish = FinishArguments(recipe, image_shape, wire, augment, sampler.key, tables, erased)
        label_shape = (_checked_class_count(dataset, class_count),) if recipe.one_hot else ()
        return Job(dataset, sampler, transformer, finish, axes, label_shape)

    def render(self, job: Job, steps: Sequence[int], framed: bool = False) -> list[Bytes]:
        """Return a safetensors document for each step, after its length if `framed`."""
        _read_ahead(job.sampler, steps)
        frames, batches = zip(*(self._empty_frame(job, step) for step in steps), strict=True)
        runs = chain.from_iterable(map(partial(_select, job), steps, batches))
        # All the rows of one epoch go through the stages together, to share what Python costs.
        for _, grouped in groupby(runs, lambda each: each[0].key):
            take_turns()
            together = list(grouped)
            if job.needs_no_finishing and len(together) == 1:
                _write_levels(job, *together[0])
            elif job.finish.wire == "ragged":
                for each in together:
                    _write_levels(job, *each)
            else:
                self._make(job, together)
        if job.axes == "NHWC":
            for tensors in batches:
                _move_channels_last(tensors[job.finish.images_name])
        job.check_unchanged()  # or a write during the work would be served
        return [frame if framed else frame[LENGTH_BYTES:] for frame in frames]

    def _make(self, job: Job, runs: list[tuple[Run, Arrays]]) -> None:
        """Load, transform and finish some runs of one epoch."""
        key, ends = runs[0][0].key, list(accumulate(len(run.indices) for run, _ in runs))
        indices = np.concatenate([run.indices for run, _ in runs])
        counters = np.concatenate([run.counters for run, _ in runs])
        levels, boxes = self._load_and_transform(job, Run(slice(None), key, indices, counters))
        parts = list(
            zip(map(slice, [0, *ends], ends), (tensors for _, tensors in runs), strict=True)
        )
        images = job.finish.images_name
        self.backend.finish(
            job.finish if key == job.finish.key else replace(job.finish, key=key),
            [
                Unfinished(levels.part(part), counters[part], each[images], each.get("log_det"))
                for part, each in parts
            ],
        )
        if boxes is None:
            return
        for part, tensors in parts:
            if "erased" in tensors:  # the trainer makes the values, and so erases too
                tensors["erased"][:] = boxes[part]
            else:
                _erase(job, boxes[part], tensors["images"])

    def _load_and_transform(self, job: Job, run: Run) -> tuple[Levels, NDArray | None]:
        """Return the samples' levels after any `ops`, and the boxes that are to be erased."""
        split, shape, count = job.sampler.split, job.finish.image_shape, len(run.indices)
        if not job.transformer:
            assert isinstance(split, Split)
            return load_levels(job.dataset, split, run.indices, shape, self.cache), None
        draws, out = job.transformer.draw(run), buffers.take(count * math.prod(shape))
        job.transformer.apply(draws, run.indices, out)
        levels = Levels(read_only(out.reshape(-1, *shape)), np.arange(count))
        return levels, np.stack(draws.erasures, 1) if draws.erasures else None

    def _empty_frame(self, job: Job, step: int) -> tuple[Bytes, Arrays]:
        """Return a frame with its length and header written, and views of its tensors."""
        header = job.header(step)
        buffer = self.backend.allocate(_LEAD + header.document_bytes)
        frame = buffer[_LEAD - LENGTH_BYTES :]
        opening = pack_length(header.document_bytes) + header.encoded
        frame.data[: len(opening)] = opening
        tensors = header.views(buffer[_LEAD:])
        if job.axes == "NHWC":  # the stages write C,H,W into the same bytes
            name = job.finish.images_name
            tensors[name] = tensors[name].reshape(-1, *job.finish.image_shape)
        return frame, tensors


def _select(job: Job, step: int, tensors: Arrays) -> Iterator[tuple[Run, Arrays]]:
    """Yield each run of a step with its rows of the tensors, filled but for the images."""
    real, mask = job.sampler.count_real(step), tensors["mask"]
    mask[:real], mask[real:] = True, False
    for run in job.sampler.each_run(step):
        whole = len(run.indices) == len(mask)
        rows = tensors if whole else {name: each[run.rows] for name, each in tensors.items()}
        rows["indices"][:] = run.indices
        if (counters := rows.get("counters")) is not None:
            counters[:, 0], counters[:, 1] = run.counters, run.key.epoch
        _write_labels(job.sampler.split.labels[run.indices], rows["labels"])
        yield run, rows


def _read_ahead(sampler: Sampler, steps: Sequence[int]) -> None:
    """The order is known, so the disk can fetch the samples of the next steps all at once."""
    if sampler.split.wants_read_ahead:
        # In a stream, the group before this one has already asked for this one's first steps.
        first = steps[0] + (_STEPS_AHEAD if steps[0] > sampler.selection.step else 0)
        last = steps[-1] + _STEPS_AHEAD
        for step in range(first, min(last + 1, sampler.steps)):
            indices = sampler.indices(step)
            for part in parts_in_turns(len(indices), _ADVISED_SAMPLES):
                sampler.split.read_ahead(indices[part])


def _checked_class_count(dataset: StoredVersion, given: int | None) -> int:
    if given is None:
        return len(dataset.manifest.class_names)
    if given <= dataset.largest_label:
        raise InvalidInput(
            f"class_count={given}: {dataset.name} has the label {dataset.largest_label}; give "
            "more, or leave it out"
        )
    return given


def _check_only_levels(recipe: Recipe, transformer: Transformer) -> None:
    others = recipe.changed().keys() - {"size", "ops", "dtype", "one_hot"}
    if recipe.dtype != "uint8" or others or transformer.pipeline.erased_values:
        raise InvalidInput(
            "wire=ragged carries only levels: give recipe=raw, with at most size, one_hot, or ops "
            "that do not erase"
        )


def _write_levels(job: Job, run: Run, tensors: Arrays) -> None:
    """Have the ops stage write straight into the response."""
    assert job.transformer
    draws = job.transformer.draw(run)
    job.transformer.apply(draws, run.indices, tensors["pixels"].reshape(-1))
    if "shapes" in tensors:
        tensors["shapes"][:] = draws.shapes
    if "erased" in tensors:
        tensors["erased"][:] = np.stack(draws.erasures, 1)


def _erase(job: Job, boxes: NDArray, images: NDArray) -> None:
    for part in parts_in_turns(len(images), _ERASED_BYTES // (boxes.shape[1] * images[0].nbytes)):
        erase(job.finish, boxes[part], images[part])


def _move_channels_last(images: NDArray) -> None:
    for rows in parts_in_turns(len(images), _MOVED_BYTES // images[0].nbytes):
        part = images[rows]
        part[:] = channels_last(part).reshape(part.shape)


def _write_labels(labels: NDArray, out: NDArray) -> None:
    out[:] = labels if out.ndim == 1 else labels[:, None] == np.arange(out.shape[1])
