"""Produces a column of images as their kept files, end to end, for the client to decode."""

import numpy as np

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.specs import file_specs, file_tensors
from batchwell._core.protocol.wire import TensorSpecs
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.columns.packed import LENGTH, LEVELS_CRC, PackedColumn


class FileProducer(Producer):
    """Until a frame is complete, its tensor of ends holds the samples' indices."""

    column: PackedColumn
    is_ragged = True

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        if not (isinstance(self.column, PackedColumn) and self.column.holds_files):
            raise InvalidInput(f"wire=files: {name} is stored as pixels; use wire=ragged")
        if self.column.channels < context.channels:
            raise InvalidInput(f"wire=files: {name} is grey, beside colour; use wire=ragged")
        others = context.recipe.changed().keys() - {"dtype", "one_hot"}
        if context.recipe.dtype != "uint8" or others or context.axes != "NCHW":
            raise InvalidInput(
                "wire=files carries the files as they are: give recipe=raw, with at most one_hot"
            )
        self._ends, self._crcs, self._files = file_tensors(name)

    def specs(self, step: int, count: int) -> TensorSpecs:
        lengths = self.column.index[self._context.sampler.indices(step), LENGTH]
        return file_specs(self.name, count, int(lengths.sum()))

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        for rows, out in parts:
            out[self._ends][:] = run.indices[rows]
            out[self._crcs][:] = self.column.index[run.indices[rows], LEVELS_CRC]

    def complete(self, tensors: Arrays) -> None:
        indices = tensors[self._ends].tolist()
        ends = np.cumsum(self.column.index[indices, LENGTH], out=tensors[self._ends])
        for index, room in zip(indices, np.split(tensors[self._files], ends[:-1]), strict=True):
            take_turns()
            self.column.read_file(index, room)
