"""Produces a column of classes, as ids or one-hot."""

from typing import Any

import numpy as np

from batchwell._core.protocol.specs import class_specs
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import Class
from batchwell.errors import InvalidInput
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.fixed import FixedColumn


class ClassProducer(Producer):
    """Gathers class ids from their array."""

    column: FixedColumn[Class]

    def __init__(self, column: FixedColumn[Class], context: Context) -> None:
        dataset, given, one_hot = context.dataset, context.class_count, context.recipe.one_hot
        if one_hot and given is not None and given <= max(dataset.largest_label, 0):
            raise InvalidInput(
                f"class_count={given}: {dataset.name} has the label {dataset.largest_label}; give "
                "more, or leave it out"
            )
        self.column = column
        self._width = (given or len(column.kind.names)) if one_hot else None

    def specs(self, step: int, count: int) -> TensorSpecs:
        return class_specs(count, self._width)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        ids, width = self.column.values[run.indices], self._width
        for rows, out in parts:
            out["labels"][:] = ids[rows, None] == np.arange(width) if width else ids[rows]

    def plan_fields(self) -> dict[str, Any]:
        return {"class_names": self.column.kind.names, "class_count": self._width}

    def pins(self) -> dict[str, str]:
        return {"class_count": str(self._width)} if self._width else {}
