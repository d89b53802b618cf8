"""Which of its values a sample gets, in a column that has several."""

from abc import abstractmethod
from collections.abc import Mapping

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
from batchwell_service.store.manifest import ColumnEntry


class ProducerOfVariants(Producer):
    """The base of the kinds that may have variants."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        sampler, most = context.sampler, self.kind.variants
        self._draw, given = sampler.split.entries[name].draw or name, sampler.selection.variant
        self._only: tuple[int, ...] | None = None
        if given and most > 1 and given >= self._fewest():
            counts = self.count_variants(selected := sampler.selected())
            if (fewest := int(counts.min())) <= given:
                raise InvalidInput(
                    f"variant={given}: {name} has {fewest} for sample {selected[counts.argmin()]}; "
                    f"use 0..{fewest - 1}"
                )

    def keep_beside(self, served: Mapping[str, ColumnEntry]) -> None:
        """Serve only the variants that another served column was made from, in step with it."""
        own, given = served[self.name], self._context.sampler.selection.variant
        made = {name: each for name, each in served.items() if own.draw in each.follows}
        if not (own.draw and made):
            return
        ways = {name: (each.follows[own.draw], each.draw) for name, each in made.items()}
        name, (only, draw) = min(ways.items(), key=lambda way: len(way[1][0]))
        if len(only) == 1:
            fit = all(only[0] in of for of, _ in ways.values()) and given in (None, *only)
        else:
            fit = {each for _, each in ways.values()} == {draw} and (given or 0) in only
        if not fit or max(only) >= self._fewest():
            raise InvalidInput(
                f"{name} was made from variant(s) {', '.join(map(str, only))} of {self.name}, and "
                "would not match what is served beside it: leave out variant=, or one of "
                f"{', '.join(dict.fromkeys([self.name, *made]))}"
            )
        self._only, self._draw = only, draw or self._draw

    def _fewest(self) -> int:
        fewest: int = getattr(self.kind, "fewest_variants", self.kind.variants)
        return fewest

    @abstractmethod
    def count_variants(self, indices: NDArray) -> NDArray: ...

    def variants(self, run: Run) -> NDArray:
        selection = self._context.sampler.selection
        if self.kind.variants == 1:
            return np.zeros(len(run.indices), np.int64)
        if self._only and len(self._only) == 1:
            return np.full(len(run.indices), self._only[0])
        if selection.variant is not None or not selection.augment:
            return np.full(len(run.indices), selection.variant or 0)
        drawn = fractions(run.key.for_variants(self._draw), keys.VARIANT, run.counters)
        counts = len(self._only) if self._only else self.count_variants(run.indices)
        return np.asarray(drawn * counts).astype(np.int64)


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
