"""Produces a column of masks, which get the geometry of the images' draws."""

from typing import Any

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.specs import mask_specs, tensor_name
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import Mask
from batchwell._core.values.arguments import FlipAndShift
from batchwell._core.values.cpu.kernel import draw_flips_and_shifts
from batchwell.errors import InvalidInput
from batchwell_service.engine.bucketing import channels_after
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.kernels.masks import decode_runs, write_ids
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.draws import Draws, Samples
from batchwell_service.engine.ops.geometry.flips import hflip
from batchwell_service.engine.ops.pipeline import pipeline_of
from batchwell_service.engine.ops.scratch import SampleBytes, apply_calls, scratch_bytes, storing
from batchwell_service.engine.ops.shapes import Shapes, image_bytes, with_channels
from batchwell_service.engine.producers.image import check_augment, check_side
from batchwell_service.engine.producers.image_ops import Bounds, bounds_cache
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.producers.ragged import note_run, noted_runs
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.columns.mask import MaskColumn


class MaskProducer(Producer):
    """Beside ragged images or files its masks keep their own shapes. Else they must end in one."""

    column: MaskColumn
    kind: Mask

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        sampler, self.pipeline = context.sampler, context.pipeline
        self.is_ragged, self._shapes = (
            context.wire in ("ragged", "files"),
            tensor_name(name, "shapes"),
        )
        is_wide = self.pipeline.largest_mask_fill() > 255 or self.kind.dtype == "uint16"
        self._planes = 2 if is_wide else 1
        check_augment(self.pipeline, sampler)
        key = self.column.key, self.pipeline.key, sampler.members_key
        outputs, self._sample_bytes = bounds_cache.get(
            key, 1, lambda: self._measure(sampler.selected())
        )
        self._sides: tuple[int, int] = tuple(outputs.table[-1, 1:].tolist())
        if buckets := sampler.selection.buckets:
            channels_after(pipeline_of(context.recipe), buckets, 3)
            self._sides = self._follow_buckets()
        if self.is_ragged:
            return
        if len(outputs) > 1 and not buckets:
            raise InvalidInput(
                f"ops: a batch has one shape, and {name}'s masks would have several, such as "
                f"{tuple(outputs.table[0, 1:].tolist())} and {self._sides}: crop or resize them"
            )
        if self.pipeline.operations:
            check_side(self._sides, context)

    @property
    def served(self) -> Mask:
        dtype: Any = "uint16" if self._planes == 2 else "uint8"
        return Mask(dtype=dtype, shape=None if self.is_ragged else self._sides)

    def plan_fields(self) -> dict[str, Any]:
        return {"random_ops": self.pipeline.random}

    def specs(self, step: int, count: int) -> TensorSpecs:
        runs = self._context.sampler.each_run(step) if self.is_ragged else ()
        pixels = sum(int(self.geometry(run).shapes[:, 1:].prod(1).sum()) for run in runs)
        kind = self.served.model_copy(update={"shape": self._shape_in(step) or self.served.shape})
        return mask_specs(self.name, count, kind, pixels)

    def geometry(self, run: Run, draws: Draws | None = None) -> Draws:
        """Return the calls that masks get of the images' draws, or of its own if there are none."""
        sides = self.column.shapes(run.indices)
        draws = draws or self.pipeline.draw(run.key, run.counters, with_channels(3, sides))
        moved = masks.geometry_of(draws, with_channels(self._planes, sides))
        shifts = FlipAndShift.of(self._context.recipe, *moved.shapes[0, 1:].tolist())
        if self._context.sampler.selection.augment and any(
            shifts
        ):  # an image's come as it is finished
            samples = Samples(moved, np.arange(len(sides)))
            moves = draw_flips_and_shifts(run.counters, run.key, shifts).astype(np.int64)
            samples.call(hflip, when=moves[:, 0] != 0)
            still: dict[str, Any] = {
                "angle": 0.0,
                "scale": 1.0,
                "shear": (0.0, 0.0),
                "center": None,
            }
            shift = moves[:, 1:]
            samples.call(
                masks.affine, when=np.asarray(shift.any(1)), translate=shift, fill=0, **still
            )
        return moved

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        if self.is_ragged:
            return note_run(run, parts, self._shapes)
        self._write(run, self.geometry(run, draws), [(rows, out[self.name]) for rows, out in parts])

    def complete(self, tensors: Arrays) -> None:
        done = 0
        for run in (
            noted_runs(tensors, self._shapes, self._context.sampler.key) if self.is_ragged else ()
        ):
            moved = self.geometry(run)
            tensors[self._shapes][run.rows] = sides = moved.shapes[:, 1:]
            room = tensors[self.name][done : (done := done + int(sides.prod(1).sum()))]
            self._write(run, moved, [(slice(0, len(sides)), room)])

    def scratch_bytes(self, samples: int) -> int:
        drawn = 2 * samples * self.pipeline.draw_bytes
        return drawn + scratch_bytes(samples, self._sample_bytes.total)

    def narrow(self, steps: range) -> None:
        if (indices := self._context.sampler.few_enough_to_check(steps)) is not None:
            self._sample_bytes = self._measure(indices).sample_bytes

    def _write(self, run: Run, moved: Draws, targets: list[tuple[slice, NDArray]]) -> None:
        def load(images: Images, part: slice) -> None:
            decode_runs(images, *self.column.runs(run.indices[part]), moved.windows[part])

        shapes = with_channels(self._planes, self.column.shapes(run.indices))
        apply_calls(moved, shapes, load, storing(image_bytes(moved.shapes), targets, write_ids))

    def _measure(self, indices: NDArray) -> Bounds:
        """The ops are checked as for images in colour, which are larger than any mask."""
        stored = Shapes.union(Shapes(with_channels(3, self.column.shapes(indices))))
        outputs, made_bytes, kernel_bytes = self.pipeline.trace(stored)
        outputs = Shapes.union(outputs.resized(outputs.height, outputs.width, 1))
        ends = list(dict.fromkeys(image_bytes(outputs.table).argsort()[[0, -1]].tolist()))
        stored_bytes = int(image_bytes(stored.table).max())
        return Bounds(
            outputs[ends], SampleBytes(stored_bytes, max(made_bytes, stored_bytes), kernel_bytes)
        )
