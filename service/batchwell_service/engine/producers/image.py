"""Produces a column of images. `image_ops` has the producers that run a recipe's `ops`."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.axes import channels_last
from batchwell._core.protocol.specs import image_specs, tensor_name
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.cpu.launch import erase
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.backends.backend import Unfinished
from batchwell_service.engine.backends.erasing import checked_erased_values, stacked_boxes
from batchwell_service.engine.backends.lookup_tables import checked_tables
from batchwell_service.engine.kernels.images import Shape
from batchwell_service.engine.load.levels import Levels, load_levels, resized_shape, resizing_bytes
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.pipeline import Pipeline, pipeline_for
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.scheduler import parts_in_turns
from batchwell_service.engine.select.sampler import Run, Sampler
from batchwell_service.store.columns.fixed import FixedColumn

_MOVED_BYTES = 256 << 10  # at a time, so that the copy stays in the CPU's cache
_ERASED_BYTES = 32 << 20  # in one turn


class ImageProducer(Producer):
    """Finishes levels of one shape into a frame. Its subclasses say where the levels come from."""

    pipeline = pipeline_for(None)
    draw_bytes = 256  # for each sample: here the JSON of its resize, flip and shift

    def _finish_at(self, shape: Shape) -> None:
        context, recipe, sampler = self._context, self._context.recipe, self._context.sampler
        if not self.is_ragged:
            check_side(shape, context)
        erased = checked_erased_values(self.pipeline.erased_values, shape[0], recipe.dtype)
        tables, augment = checked_tables(recipe, shape[0]), bool(sampler.selection.augment)
        self.finish = FinishArguments(
            recipe, shape, context.wire, augment, sampler.key, tables, erased
        )

    def finish_in(self, bucket: int) -> FinishArguments:
        shape = self.bucket_shapes and self.bucket_shapes[bucket]
        return self.finish.at(shape) if shape else self.finish

    def blame_for_memory(self) -> str:
        """Return a sentence to append to a refusal, which names the image that needs the most."""
        return ""

    def specs(self, step: int, count: int) -> TensorSpecs:
        finish, shape = self.finish, self._shape_in(step) or self.finish.image_shape
        if self._context.axes == "NHWC":
            shape = (*shape[1:], shape[0])
        erasures, noisy = finish.erased_values, finish.tables is None
        dtype = finish.recipe.dtype
        return image_specs(self.name, count, shape, finish.wire, dtype, erasures, noisy)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        finish, moves_channels = self.finish_in(run.bucket), self._context.axes == "NHWC"
        images = [
            out[self._tensor("pixels" if finish.wire == "pixels" else "")] for _, out in parts
        ]
        if moves_channels:  # the stages write C,H,W into the same bytes
            images = [each.reshape(-1, *finish.image_shape) for each in images]
        self._write(run, draws, parts, images)
        erasures = draws and draws.erasures
        boxes = stacked_boxes(erasures, finish.erased_values) if erasures else None
        for (rows, out), written in zip(parts, images, strict=True):
            if "counters" in out:
                out["counters"][:, 0], out["counters"][:, 1] = run.counters[rows], run.key.epoch
            if boxes is not None and "erased" in out:  # the trainer makes the values, and erases
                out["erased"][:] = boxes[rows]
            elif boxes is not None:
                _erase(finish, boxes[rows], written)
            if moves_channels:
                _move_channels_last(written)

    def plan_fields(self) -> dict[str, Any]:
        finish, key = self.finish, self.finish.key
        return {
            "image_shape": None if self.is_ragged else finish.image_shape,
            "tables": finish.tables.as_lists if finish.tables else None,
            "random_ops": self.pipeline.random,
            "erased_values": finish.erased_values,
            "noise_key": None if finish.tables else (key.seed_low, key.seed_high, key.split_id),
        }

    def _tensor(self, part: str) -> str:
        return tensor_name(self.name, part)

    @abstractmethod
    def _write(self, run: Run, draws: Any, parts: Parts, images: list[NDArray]) -> None:
        """Write each part's images, and any log-det."""

    def _finish(self, levels: Levels, run: Run, parts: Parts, images: list[NDArray]) -> None:
        log_det, finish = self._tensor("log_det"), self.finish_in(run.bucket)
        self._context.backend.finish(
            finish if run.key == finish.key else replace(finish, key=run.key),
            [
                Unfinished(levels.part(rows), run.counters[rows], each, out.get(log_det))
                for (rows, out), each in zip(parts, images, strict=True)
            ],
        )


class ArrayImageProducer(ImageProducer):
    """Serves an array as it is, or at the recipe's `size`. It draws nothing."""

    column: FixedColumn

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        self._finish_at(resized_shape(self.column.values.shape[1:], context.recipe.size))

    def scratch_bytes(self, samples: int) -> int:
        return resizing_bytes(samples, self.column.values.shape[1:], self.finish.image_shape)

    def _write(self, run: Run, draws: Any, parts: Parts, images: list[NDArray]) -> None:
        shape, cache = self.finish.image_shape, self._context.cache
        levels = load_levels(self.column, run.indices, shape, cache)
        self._finish(levels, run, parts, images)


def check_augment(pipeline: Pipeline, sampler: Sampler) -> None:
    if sampler.asked_for_no_augment and pipeline.random:
        raise InvalidInput(
            f"augment=false cannot switch off random steps: {pipeline.text}. Give ops or a "
            "transform without them, or leave augment out"
        )


def check_side(shape: tuple[int, ...], context: Context) -> None:
    if max(shape[-2:]) > context.max_side:
        cause = "ops give" if context.recipe.ops else f"size={context.recipe.size} gives"
        raise TooLarge(
            f"{cause} images of {shape[-2]}x{shape[-1]}, past the limit of "
            f"{context.max_side} px a side: give a smaller size"
        )


def _erase(finish: FinishArguments, boxes: NDArray, images: NDArray) -> None:
    for part in parts_in_turns(len(images), _ERASED_BYTES // (boxes.shape[1] * images[0].nbytes)):
        erase(finish, boxes[part], images[part])


def _move_channels_last(images: NDArray) -> None:
    for rows in parts_in_turns(len(images), _MOVED_BYTES // images[0].nbytes):
        part = images[rows]
        part[:] = channels_last(part).reshape(part.shape)
