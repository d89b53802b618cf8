"""Produces `original_size`, `crop_top_left` and `flipped`, which no store holds."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.specs import array_specs
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import CROP_TOP_LEFT, FLIPPED, ORIGINAL_SIZE, Array
from batchwell._core.values.arguments import FlipAndShift
from batchwell._core.values.cpu.kernel import draw_flips_and_shifts
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.geometry.center_crop import centre_of
from batchwell_service.engine.ops.shapes import with_channels
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.select.sampler import Run


class GeometryProducer(Producer):
    """Reads them off the images' draws."""

    def __init__(self, name: str, context: Context) -> None:
        self.name, self.column, self._context = name, None, context
        self.kind: Array = (
            Array(dtype="bool", shape=()) if name == FLIPPED else Array(dtype="int64", shape=(2,))
        )
        self._sides, self._pipeline = (
            context.sampler.split.column(context.sampler.sides_of or ""),
            context.pipeline,
        )
        crops = [each.name for each in self._pipeline.steps if each.crops]
        crops += ["pad_crop"] * bool(context.recipe.pad_crop and context.sampler.selection.augment)
        if name == CROP_TOP_LEFT and len(crops) > 1:
            raise InvalidInput(
                f"columns: {name} is the corner of one crop, and there are {len(crops)} "
                f"({', '.join(crops).replace('CoverBucket', 'buckets')}): leave one of them out"
            )

    def specs(self, step: int, count: int) -> TensorSpecs:
        return array_specs(self.name, count, self.kind)

    def scratch_bytes(self, samples: int) -> int:
        return samples * self._pipeline.draw_bytes

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        values = sides = self._sides.shapes(run.indices)[:, -2:]
        if self.name != ORIGINAL_SIZE:
            draws = draws or self._pipeline.draw(run.key, run.counters, with_channels(3, sides))
            values = self._follow(run, draws, np.array(sides))[self.name == FLIPPED]
        for rows, out in parts:
            out[self.name][:] = values[rows]

    def _follow(self, run: Run, draws: Draws, sides: NDArray) -> tuple[NDArray, NDArray]:
        """Return the corners and the flips. A corner is mirrored back if a flip came before."""
        corners, flipped = np.zeros_like(sides), np.zeros_like(sides, bool)
        for function, rows, after, given, _ in draws.calls:
            if function.__name__ in ("vflip", "hflip"):
                flipped[rows, int(function.__name__ == "hflip")] ^= True
            elif function.__name__.endswith("crop"):
                spare = sides[rows] - after[:, 1:]
                corner, size = centre_of(spare), after[:, 1:]
                if "top" in given:
                    corner = np.stack((given["top"], given["left"]), 1)
                    size = np.stack(np.broadcast_arrays(given["height"], given["width"]), -1)
                corners[rows] = np.where(flipped[rows], sides[rows] - corner - size, corner)
            sides[rows] = after[:, 1:]
        if self._context.sampler.selection.augment:
            recipe = self._context.recipe
            shifts = FlipAndShift.of(recipe, *sides[0].tolist())
            mirror, across, down = draw_flips_and_shifts(run.counters, run.key, shifts).T
            flipped[:, 1] ^= mirror != 0
            if recipe.pad_crop:
                shift = np.stack((down, across), 1)
                corners = recipe.pad_crop - np.where(flipped, -shift, shift)
        return corners, flipped[:, 1]
