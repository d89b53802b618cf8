"""Produces a column of classes, as ids or for `label` also one-hot."""

from typing import Any

import numpy as np

from batchwell._core.protocol.specs import class_specs, tensor_name
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import LABEL
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.select.sampler import Run


class ClassProducer(Producer):
    """Gathers class ids from their array."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        dataset, given = context.dataset, context.class_count
        one_hot = context.recipe.one_hot and name == LABEL
        if one_hot and given is not None and given <= max(dataset.largest_label, 0):
            raise InvalidInput(
                f"class_count={given}: {dataset.name} has the label {dataset.largest_label}; give "
                "more, or leave it out"
            )
        self._width = (given or len(dataset.manifest.class_names)) if one_hot else None

    def specs(self, step: int, count: int) -> TensorSpecs:
        return class_specs(self.name, count, self._width)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        ids, width, name = self.column.values[run.indices], self._width, tensor_name(self.name)
        for rows, out in parts:
            out[name][:] = ids[rows, None] == np.arange(width) if width else ids[rows]

    def plan_fields(self) -> dict[str, Any]:
        return {"class_count": self._width} if self._width else {}
