"""Which of its values a sample gets, in a column that has several."""

from abc import abstractmethod

import numpy as np

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.protocol.specs import array_specs
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import VARIANT, Array
from batchwell.errors import InvalidInput
from batchwell_service.engine.kernels.random_numbers import fractions
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.producer import Context, Parts, Producer
from batchwell_service.engine.select.sampler import Run


class ProducerOfVariants(Producer):
    """The base of the kinds that may have variants."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        sampler, most = context.sampler, self.kind.variants
        self._draw, given = sampler.split.entries[name].draw or name, sampler.selection.variant
        if given and most > 1 and given >= getattr(self.kind, "fewest_variants", most):
            counts = self.count_variants(selected := sampler.selected())
            if (fewest := int(counts.min())) <= given:
                raise InvalidInput(
                    f"variant={given}: {name} has {fewest} for sample {selected[counts.argmin()]}; "
                    f"use 0..{fewest - 1}"
                )

    @abstractmethod
    def count_variants(self, indices: NDArray) -> NDArray: ...

    def variants(self, run: Run) -> NDArray:
        selection = self._context.sampler.selection
        if self.kind.variants == 1:
            return np.zeros(len(run.indices), np.int64)
        if selection.variant is not None or not selection.augment:
            return np.full(len(run.indices), selection.variant or 0)
        drawn = fractions(run.key.for_variants(self._draw), keys.VARIANT, run.counters)
        return np.asarray(drawn * self.count_variants(run.indices)).astype(np.int64)


class VariantProducer(Producer):
    """Says which variant another producer serves. It reads no column."""

    def __init__(self, followed: ProducerOfVariants | None) -> None:
        self.name, self.column, self._followed = VARIANT, None, followed
        self.kind: Array = Array(dtype="int64", shape=())

    def specs(self, step: int, count: int) -> TensorSpecs:
        return array_specs(VARIANT, count, self.kind)

    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        variants = self._followed.variants(run) if self._followed else np.zeros_like(run.indices)
        for rows, out in parts:
            out[VARIANT][:] = variants[rows]
