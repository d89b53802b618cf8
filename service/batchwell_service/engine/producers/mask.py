"""Produces a column of masks, at their stored width."""

import numpy as np

from batchwell._core.protocol.specs import mask_specs, tensor_name
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import Mask
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.columns.mask import MaskColumn

_DECODING_BYTES = 24  # for each pixel, if every one is a run


class MaskProducer(Producer):
    """With wire=ragged its masks keep their own shapes. Otherwise the selection must have one."""

    column: MaskColumn
    kind: Mask

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        sampler, self.is_ragged = context.sampler, context.wire == "ragged"
        if self.is_ragged and sampler.selection.endless:
            raise InvalidInput("for masks, wire=ragged and endless exclude each other: give one")
        key = "mask shapes", self.column.key, sampler.members_key
        smallest, self._largest = context.cache.get(key, 64, self._extremes)
        if smallest != self._largest and not self.is_ragged:
            raise InvalidInput(
                f"a batch has one shape, and {name}'s masks have several, such as {smallest} and "
                f"{self._largest}: select some of one shape, or use client.dataset with the image "
                "and transform=PILToTensor(), whose items keep their own"
            )

    @property
    def served(self) -> Mask:
        return Mask(dtype=self.kind.dtype, shape=None if self.is_ragged else self._largest)

    def specs(self, step: int, count: int) -> TensorSpecs:
        pixels = 0
        if self.is_ragged:
            pixels = int(self.column.shapes(self._context.sampler.indices(step)).prod(1).sum())
        return mask_specs(self.name, count, self.served, pixels)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        for rows, out in parts:
            flat, shapes = out[self.name].reshape(-1), self.column.shapes(run.indices[rows])
            ends = np.cumsum(shapes.prod(1)).tolist()
            for sample, start, stop in zip(run.indices[rows], [0, *ends], ends, strict=False):
                take_turns()
                self.column.decode(sample, flat[start:stop])
            if self.is_ragged:
                out[tensor_name(self.name, "shapes")][:] = shapes

    def scratch_bytes(self, samples: int) -> int:
        return _DECODING_BYTES * self._largest[0] * self._largest[1]

    def _extremes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return the selection's smallest and largest shape. They are equal only if all are."""
        shapes = self.column.shapes(self._context.sampler.selected())
        order = np.lexsort((shapes[:, 0], shapes.prod(1)))
        return tuple(shapes[order[0]].tolist()), tuple(shapes[order[-1]].tolist())
