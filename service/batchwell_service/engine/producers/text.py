"""Produces a column of strings: their UTF-8 end to end, and where each ends."""

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.specs import tensor_name, text_specs
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import Text
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Parts
from batchwell_service.engine.producers.variants import ProducerOfVariants
from batchwell_service.engine.scheduler import parts_in_turns
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.columns.text import TextColumn

_TURN_STRINGS, _TURN_BYTES = 4096, 4 << 20
_VIEW_BYTES = 300  # of the Python objects for one string, while it is joined


class TextProducer(ProducerOfVariants):
    """Until a frame is complete, its tensor of ends holds the numbers of its strings."""

    column: TextColumn
    kind: Text
    is_ragged = True

    def count_variants(self, indices: NDArray) -> NDArray:
        return self.column.strings(indices)[1]

    def specs(self, step: int, count: int) -> TensorSpecs:
        runs = self._context.sampler.each_run(step)
        nbytes = sum(int(self.column.lengths(self._strings(run)).sum()) for run in runs)
        return text_specs(self.name, count, nbytes)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        strings = self._strings(run)
        for rows, out in parts:
            out[tensor_name(self.name, "ends")][:] = strings[rows]

    def complete(self, tensors: Arrays) -> None:
        ends, data, done = (
            tensors[tensor_name(self.name, "ends")],
            tensors[tensor_name(self.name)].data,
            0,
        )
        for part in parts_in_turns(len(ends), self._strings_in_a_turn):
            joined = self.column.joined(ends[part])
            data[done : (done := done + len(joined))] = joined
        np.cumsum(self.column.lengths(ends), out=ends)

    def scratch_bytes(self, samples: int) -> int:
        return min(samples, self._strings_in_a_turn) * (self.kind.longest + _VIEW_BYTES)

    @property
    def _strings_in_a_turn(self) -> int:
        return min(_TURN_STRINGS, _TURN_BYTES // max(self.kind.longest, 1))

    def _strings(self, run: Run) -> NDArray:
        strings: NDArray = self.column.strings(run.indices)[0] + self.variants(run)
        return strings
