"""Turns requests into jobs, and has a job's producers fill its frames."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, groupby

import numpy as np

from batchwell._core.arrays import Arrays, Bytes, NDArray
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.wire import LENGTH_BYTES, Header, pack_length, seal
from batchwell._core.recipe import Recipe
from batchwell._core.schema import DEFAULT_COLUMNS, GEOMETRY
from batchwell_service.engine.alignment import with_their_crop
from batchwell_service.engine.backends.backend import Backend
from batchwell_service.engine.bucketing import sides_column
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.job import Job
from batchwell_service.engine.producers.producer import Context, Parts
from batchwell_service.engine.scheduler import parts_in_turns, take_turns
from batchwell_service.engine.select.lists import Lists
from batchwell_service.engine.select.members import source_split
from batchwell_service.engine.select.sampler import Run, Sampler, Span
from batchwell_service.store.version import StoredVersion

_STEPS_AHEAD = 2
_ADVISED_SAMPLES, _CHECKED_SAMPLES = 4096, 1024  # in one turn
_LEAD = 64  # room for a frame's length that keeps the document aligned


class Engine:
    """Makes batches with one back end. Many threads may use it at once."""

    def __init__(
        self, backend: Backend, cache: ByteCache, max_side: int = 2048, threads: int = 1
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
        columns: Sequence[str] = DEFAULT_COLUMNS,
        mapped: Sequence[str] = (),
    ) -> Job:
        """Check a request with a resolved recipe. No memory is taken for its batches yet."""
        sampler = self.sampler(dataset, selection, lists, columns)
        means = self.backend, self.cache, self._max_side, self._threads, mapped
        return Job(Context(dataset, sampler, recipe, wire, axes, class_count, *means), columns)

    def sampler(
        self,
        dataset: StoredVersion,
        selection: Selection,
        lists: Lists | None,
        columns: Sequence[str],
    ) -> Sampler:
        selection = with_their_crop(selection, split := source_split(dataset, selection), columns)
        needs_sides = selection.buckets or not set(GEOMETRY).isdisjoint(columns)
        sides_of = sides_column(split, columns, selection) if needs_sides else None
        return Sampler(dataset, selection, self.cache, lists, sides_of)

    def render(self, job: Job, steps: Sequence[int], framed: bool = False) -> list[Bytes]:
        """Return a safetensors document for each step, after its length if `framed`."""
        _read_ahead(job, steps)
        frames, batches = zip(*(self._empty_frame(job.header(step)) for step in steps), strict=True)
        spans = chain.from_iterable(map(partial(_select, job.sampler), steps, batches))
        # All the rows of one epoch and bucket are made together, to share what Python costs.
        for _, grouped in groupby(spans, lambda each: (each[0].later, each[0].bucket)):
            take_turns()
            run, parts = _joined(job.sampler, list(grouped))
            _check(job, run.indices)
            job.fill(run, parts)
        for frame, tensors in zip(frames, batches, strict=True):
            for producer in job.producers:
                producer.complete(tensors)
            seal(frame[LENGTH_BYTES:])
        job.check_unchanged()  # or a write during the work would be served
        return [frame if framed else frame[LENGTH_BYTES:] for frame in frames]

    def _empty_frame(self, header: Header) -> tuple[Bytes, Arrays]:
        """Return a frame with its length and header written, and views of its tensors."""
        buffer = self.backend.allocate(_LEAD + header.document_bytes)
        frame = buffer[_LEAD - LENGTH_BYTES :]
        opening = pack_length(header.document_bytes) + header.encoded
        frame.data[: len(opening)] = opening
        return frame, header.views(buffer[_LEAD:])


def _select(sampler: Sampler, step: int, tensors: Arrays) -> Iterator[tuple[Span, Arrays]]:
    """Yield each span of a step with its rows of the tensors, and mark the fillers."""
    real, mask = sampler.count_real(step), tensors["mask"]
    mask[:real], mask[real:] = True, False
    for span in sampler.each_span(step):
        whole = len(span.places) == len(mask)
        yield span, tensors if whole else {name: each[span.rows] for name, each in tensors.items()}


def _joined(sampler: Sampler, selected: list[tuple[Span, Arrays]]) -> tuple[Run, Parts]:
    """Return spans of one epoch as one run, and where each part of it goes. Write its indices."""
    spans, tensors = zip(*selected, strict=True)
    places = np.concatenate([span.places for span in spans])
    run = sampler.run(spans[0]._replace(rows=slice(None), places=places))
    ends = list(accumulate(len(span.places) for span in spans))
    parts = list(zip(map(slice, [0, *ends], ends), tensors, strict=True))
    for rows, out in parts:
        out["indices"][:] = run.indices[rows]
    return run, parts


def _check(job: Job, indices: NDArray) -> None:
    for part in parts_in_turns(len(indices), _CHECKED_SAMPLES):
        for column in job.columns:
            column.check(indices[part])


def _read_ahead(job: Job, steps: Sequence[int]) -> None:
    """The order is known, so the disk can fetch the samples of the next steps all at once."""
    for column in (each for each in job.columns if each.wants_read_ahead):
        # In a stream, the group before this one has already asked for this one's first steps.
        first = steps[0] + (_STEPS_AHEAD if steps[0] > job.selection.step else 0)
        for step in range(first, min(steps[-1] + _STEPS_AHEAD + 1, job.sampler.steps)):
            indices = job.sampler.indices(step)
            for part in parts_in_turns(len(indices), _ADVISED_SAMPLES):
                column.read_ahead(indices[part])
