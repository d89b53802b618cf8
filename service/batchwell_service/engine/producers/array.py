"""Produces a column of numbers, with their stored bits."""

import math

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.plan import LocalFile
from batchwell._core.protocol.specs import array_specs, row_specs, tensor_name
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import Array
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Context, Parts
from batchwell_service.engine.producers.variants import ProducerOfVariants
from batchwell_service.engine.scheduler import parts_in_turns
from batchwell_service.engine.select.sampler import Run

_TURN_BYTES = 16 << 20
_MAPPED_ROW_BYTES = 1024  # smaller ones cost less in a frame than the client's look at the file


class ArrayProducer(ProducerOfVariants):
    """Gathers rows from the map straight into the frame, or leaves that to the client."""

    kind: Array

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        made = context.sampler.split.entries[name].in_buckets
        self.bucket_shapes = (made.shapes if made else None) or ()
        is_large = self.column.row_bytes >= _MAPPED_ROW_BYTES * self.kind.variants
        is_large &= not self.bucket_shapes
        self.local_file: LocalFile | None = self.column.files[0].local_file() if is_large else None
        self._is_mapped = bool(self.local_file and self.local_file.stamp in context.mapped)

    @property
    def served(self) -> Array:
        shapes = (each for each in self.bucket_shapes if each is not None)
        return self.kind.model_copy(
            update={"shape": max(shapes, key=math.prod, default=self.kind.shape)}
        )

    def count_variants(self, indices: NDArray) -> NDArray:
        return np.broadcast_to(self.kind.variants, len(indices))

    def specs(self, step: int, count: int) -> TensorSpecs:
        if self._is_mapped:
            return row_specs(self.name, count)
        shape = self._shape_in(step)
        kind = self.kind.model_copy(update={"shape": shape}) if shape else self.kind
        return array_specs(self.name, count, kind)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        values = self.column.values.reshape(-1, *self.kind.shape)
        places = run.indices * self.kind.variants + self.variants(run)
        for rows, out in parts:
            if self._is_mapped:
                out[tensor_name(self.name, "rows")][:] = places[rows]
                continue
            target = out[tensor_name(self.name)]
            for part in parts_in_turns(len(target), _TURN_BYTES // values[0].nbytes):
                some, room = places[rows][part], target[part]
                if self.bucket_shapes:  # which are stored flat, with zeros after them
                    room[:] = values[some, : room[0].size].reshape(room.shape)
                else:  # in its default mode, `take` would gather into a buffer first
                    values.take(some, 0, room, "clip")
