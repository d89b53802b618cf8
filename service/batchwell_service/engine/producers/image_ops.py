"""Produces images through the load and ops stages, where an array cannot be served as it is."""

import math
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.specs import ragged_image_specs
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import Image
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.bucketing import channels_after
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.kernels.images import Shape
from batchwell_service.engine.load.files import FileReader
from batchwell_service.engine.load.levels import Levels
from batchwell_service.engine.load.readers import ArrayReader, GreyAsColour, PixelReader, Reader
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.operation import TooManyShapes
from batchwell_service.engine.ops.pipeline import pipeline_of
from batchwell_service.engine.ops.scratch import (
    SampleBytes,
    Transfer,
    apply_calls,
    buffers,
    scratch_bytes,
    storing,
)
from batchwell_service.engine.ops.shapes import Shapes, image_bytes
from batchwell_service.engine.producers.image import ImageProducer, check_augment
from batchwell_service.engine.producers.producer import Context, Parts
from batchwell_service.engine.producers.ragged import note_run, noted_runs
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.columns.fixed import LARGE_ROW_BYTES, FixedColumn
from batchwell_service.store.columns.packed import PackedColumn
from batchwell_service.store.stored_array import read_only

# Checking a list against all of ImageNet's shapes takes too long to do for every request.
bounds_cache = ByteCache(1024)


class Bounds(NamedTuple):
    """What holds for some samples, whatever is drawn for them."""

    outputs: Shapes  # up to three of the shapes that they may end in, the largest last
    sample_bytes: SampleBytes


class OpsImageProducer(ImageProducer):
    """Reads a selection's images, and applies the recipe's `ops` or `size` to them."""

    column: FixedColumn | PackedColumn
    kind: Image

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        column, sampler, self.pipeline = self.column, context.sampler, context.pipeline
        self.draw_bytes = self.pipeline.draw_bytes
        self.reader, self._channels = _open_reader(column, context.cache), context.channels
        if self.kind.channels < self._channels:
            self.reader = GreyAsColour(self.reader)
        small = column.row_bytes is not None and column.row_bytes < LARGE_ROW_BYTES
        self.threads = 1 if small else context.threads  # small ones are not worth the hand-over
        key = column.key, self._channels, self.pipeline.key, sampler.members_key
        outputs, self.sample_bytes = bounds_cache.get(
            key, 1, lambda: self._check(sampler.selected())
        )
        check_augment(self.pipeline, sampler)
        self._finish_at(self._checked_shape(outputs, context))

    def draw(self, run: Run) -> Draws:
        return self.pipeline.draw(run.key, run.counters, self.shapes(run.indices))

    def shapes(self, indices: NDArray) -> NDArray:
        """Return the (N,3) shapes that its reader gives."""
        shapes: NDArray = np.maximum(self.column.shapes(indices), (self._channels, 0, 0))
        return shapes

    @property
    def held_bytes(self) -> int:
        """What a sample holds until its run is finished: its draws, and its levels."""
        return self.draw_bytes + (0 if self.is_ragged else math.prod(self.finish.image_shape))

    def scratch_bytes(self, samples: int) -> int:
        working = scratch_bytes(samples, self.sample_bytes.total, self.threads)
        return samples * self.held_bytes + working

    def narrow(self, steps: range) -> None:
        """One huge image then costs only the requests that hold it."""
        if (indices := self._context.sampler.few_enough_to_check(steps)) is not None:
            self.sample_bytes = self._measure(indices).sample_bytes

    def blame_for_memory(self) -> str:
        return self._blame(self._costliest(self._context.sampler.selected()), "needs the most")

    def _check(self, indices: NDArray) -> Bounds:
        """Measure these samples. If the ops cannot take one of them, the error names it."""
        try:
            return self._measure(indices)
        except (InvalidInput, TooLarge) as error:
            if isinstance(error, TooManyShapes):
                raise
            sample = self._costliest(indices)
            try:
                self._measure(np.array([sample]))  # for its own error, since several may fail
            except (InvalidInput, TooLarge) as own:
                raise type(own)(f"{own}{self._blame(sample, 'is the cause')}") from None
            raise

    def _costliest(self, indices: NDArray) -> int:
        """Return a sample that the ops cannot take, or else the one that needs the most memory."""

        def cost(some: NDArray) -> float:
            try:
                return self._measure(some).sample_bytes.total
            except (InvalidInput, TooLarge):
                return math.inf

        _, heights, widths = self.column.shapes(indices).astype(np.int64).T
        suspects = indices[np.unique(heights << 32 | widths, return_index=True)[1]]
        while len(suspects) > 1:
            suspects = max(np.array_split(suspects, 2), key=cost)
        return int(suspects[0])

    def _blame(self, sample: int, verdict: str) -> str:
        if isinstance(self.column, FixedColumn):  # whose images are all alike
            return ""
        _, height, width = self.column.shapes(np.array([sample]))[0]
        return (
            f". An image {width} wide and {height} high, {self.column.describe(sample)} {verdict}: "
            "to do without it, import again with --replace and --exclude"
        )

    def _checked_shape(self, outputs: Shapes, context: Context) -> Shape:
        """Return the one shape that all samples end in, or refuse."""
        if buckets := context.sampler.selection.buckets:
            ops = pipeline_of(context.recipe)
            largest: Shape = self._follow_buckets(channels_after(ops, buckets, self._channels))
            return largest
        if len(outputs) == 1:
            return tuple(outputs.table[0].tolist())
        some = ", ".join(map(outputs.describe, range(len(outputs))))
        if context.recipe.ops is None:
            sides = self.column.shapes(selected := context.sampler.selected())[:, 1:]
            ratios, size = sides.max(1) / sides.min(1), context.recipe.size
            is_exception = size and np.median(ratios) == ratios.min()
            oblong = int(selected[ratios.argmax()])
            blame = self._blame(oblong, "is the most oblong") if is_exception else ""
            raise InvalidInput(
                f"ops: a batch has one shape, and {context.dataset.name}'s images would have "
                f'several, such as {some}: give recipe="imagenet", or ops that end in one, such as '
                f'"Resize({size or 256}), CenterCrop({size or 224})"{blame}'
            )
        settle = "Grayscale(3)" if np.ptp(outputs.channels) else "a crop, or Resize((H, W))"
        raise InvalidInput(
            f"ops: a batch has one shape, and the list may end in {some}: add {settle}"
        )

    def _write(self, run: Run, draws: Draws, parts: Parts, images: list[NDArray]) -> None:
        if self.name not in draws.made:  # or it was made together with the other views
            self._apply(run, draws, parts)
        if (made := draws.made.pop(self.name)) is not None:
            self._finish(Levels(read_only(made), np.arange(len(made))), run, parts, images)

    def store_for(self, draws: Draws, parts: Parts) -> Transfer:
        """Return what takes the results of the calls: to the frames, if none needs finishing."""
        sizes, made = image_bytes(draws.shapes), None
        finish = self.finish.at(draws.shapes[0].tolist()) if self.bucket_shapes else self.finish
        if self.is_ragged or (finish.wire == "pixels" and not any(finish.flip_and_shift)):
            targets = [(rows, out[self._tensor("pixels")]) for rows, out in parts]
        else:
            made = buffers.take(int(sizes.sum())).reshape(-1, *finish.image_shape)
            targets = [(slice(0, len(made)), made)]
        draws.made[self.name] = made
        return storing(sizes, targets)

    def _apply(self, run: Run, draws: Draws, parts: Parts) -> None:
        apply_calls(
            draws,
            self.shapes(indices := run.indices),
            lambda images, part: self.reader.load(images, indices[part], draws.windows[part]),
            self.store_for(draws, parts),
            self.threads,
            self.reader.loading_bytes(indices),
        )

    def _measure(self, indices: NDArray) -> Bounds:
        indices = indices[:1] if self.column.row_bytes else indices
        stored = Shapes.union(Shapes(self.shapes(indices)))
        outputs, made_bytes, kernel_bytes = self.pipeline.trace(stored)
        working_bytes = max(kernel_bytes, int(self.reader.loading_bytes(indices).max()))
        by_size = image_bytes(outputs.table).argsort(kind="stable")
        some = list(dict.fromkeys(by_size[[0, len(by_size) // 2, -1]].tolist()))
        stored_bytes = int(image_bytes(stored.table).max())
        return Bounds(outputs[some], SampleBytes(stored_bytes, made_bytes, working_bytes))


class RaggedImageProducer(OpsImageProducer):
    """Serves the levels of images that keep their own shapes."""

    is_ragged = True

    def specs(self, step: int, count: int) -> TensorSpecs:
        shapes = (self.draw(run).shapes for run in self._context.sampler.each_run(step))
        return ragged_image_specs(self.name, count, sum(int(image_bytes(x).sum()) for x in shapes))

    def fill(self, run: Run, draws: Any, parts: Parts) -> None:
        if not self._context.sampler.selection.endless:
            return self._fill_now(run, draws, parts)
        note_run(run, parts, self._tensor("shapes"))

    def complete(self, tensors: Arrays) -> None:
        if not (sampler := self._context.sampler).selection.endless:
            return
        shapes, pixels, done = self._tensor("shapes"), self._tensor("pixels"), 0
        for run in noted_runs(tensors, shapes, sampler.key):
            draws = self.draw(run)
            room = slice(done, done := done + int(image_bytes(draws.shapes).sum()))
            out = {shapes: tensors[shapes][run.rows], pixels: tensors[pixels][room]}
            self._fill_now(run, draws, [(slice(0, len(run.indices)), out)])

    def _fill_now(self, run: Run, draws: Draws, parts: Parts) -> None:
        self._apply(run, draws, parts)
        for rows, out in parts:
            out[self._tensor("shapes")][:] = draws.shapes[rows]

    def _checked_shape(self, outputs: Shapes, context: Context) -> Shape:
        """Return the largest shape."""
        others = context.recipe.changed().keys() - {"size", "ops", "dtype", "one_hot"}
        if context.recipe.dtype != "uint8" or others or self.pipeline.erased_values:
            raise InvalidInput(
                "wire=ragged carries only levels: give recipe=raw, with at most size, one_hot, or "
                "ops that do not erase"
            )
        if context.axes != "NCHW":
            raise InvalidInput("wire=ragged and axes exclude each other: give only one")
        return tuple(outputs.table[-1].tolist())


def _open_reader(column: FixedColumn | PackedColumn, cache: ByteCache) -> Reader:
    if isinstance(column, FixedColumn):
        return ArrayReader(column)
    return FileReader(column, cache) if column.holds_files else PixelReader(column)
