"""A list of operations, checked against the shapes that it will meet, and ready to run."""

from functools import lru_cache

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell.recipe import check_ops_length
from batchwell_service.engine.kernels.images import Shape, copy_in, copy_out
from batchwell_service.engine.kernels.philox import EpochKey
from batchwell_service.engine.ops.draws import Draws, Samples
from batchwell_service.engine.ops.operation import Operation, trace_list
from batchwell_service.engine.ops.parser import parse_ops
from batchwell_service.engine.ops.scratch import apply_calls
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.ops.spelling import spell_ops

_DRAWING_BYTES = 1024  # the most that an operation's `draw` holds for a sample while it runs
_CALL_BYTES = 256  # and the most that it leaves


class Pipeline:
    """Operations that give one shape from any of some shapes, and so cannot fail in mid-epoch."""

    def __init__(self, text: str, shapes: Shapes) -> None:
        self.operations: tuple[Operation, ...] = parse_ops(text)
        self.text = spell_ops(self.operations)
        check_ops_length(self.text)  # it is what the client sends from now on
        self.random = any(each.random for each in self.operations)
        self.erased_values = [getattr(each, "value") for each in self.operations if each.erases]  # noqa: B009
        steps = (getattr(each, "num_ops", 1) for outer in self.operations for each in outer.walk())
        self.draw_bytes = _DRAWING_BYTES + _CALL_BYTES * sum(steps)  # for each sample
        *on_the_way, outputs = trace_list(self.operations, shapes)
        self.largest_bytes = max(int(each.table.prod(1).max()) for each in (*on_the_way, outputs))
        if len(outputs) > 1:
            settle = "Grayscale(3)" if np.ptp(outputs.channels) else "a crop, or Resize((H, W))"
            raise InvalidInput(
                f"ops: the list may end in {outputs.describe(0)} or in {outputs.describe(-1)}, and "
                f"a batch has one shape: add {settle}"
            )
        self.output_shape: Shape = tuple(outputs.table[0].tolist())

    def draw(self, key: EpochKey, indices: Array, shapes: Array) -> Draws:
        """Return what is to be done to the samples with these indices and (N,3) shapes."""
        draws = Draws(key, indices, np.array(shapes, order="C"), shapes.prod(1))
        samples = Samples(draws, np.arange(len(indices)))
        for operation in self.operations:
            operation.draw(samples)
        return draws


@lru_cache(maxsize=256)
def pipeline_for(text: str, shape: Shape) -> Pipeline:
    return Pipeline(text, Shapes(shape))


def apply_to_rows(draws: Draws, stored: Array, rows: Array, out: Array, out_rows: Array) -> None:
    """Set out[out_rows] to what the draws make of stored[rows]. Both arrays are NCHW."""
    flat, flat_out = stored.reshape(len(stored), -1), out.reshape(len(out), -1)
    apply_calls(
        draws,
        np.broadcast_to(stored.shape[1:], (len(rows), 3)),
        lambda images, part: copy_in(images, flat, rows[part]),
        lambda images, part: copy_out(images, flat_out, out_rows[part]),
    )
