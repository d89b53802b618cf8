"""One view in a job's frames: the producers that work under one recipe and one key."""

from collections.abc import Sequence
from typing import NamedTuple

from batchwell._core.protocol.views import specs_in_frame, tensors_of_view
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.schema import OF_EACH_VIEW
from batchwell_service.engine import served_columns
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.choice import producers_for
from batchwell_service.engine.producers.image_ops import OpsImageProducer
from batchwell_service.engine.producers.producer import Context, Parts
from batchwell_service.engine.select.sampler import Run


class Share(NamedTuple):
    """What a view's producers are given to fill."""

    run: Run
    draws: Draws | None
    parts: Parts


class View:
    """The first view has every column, and a later one only those that differ by view."""

    def __init__(self, context: Context, columns: Sequence[str], place: int) -> None:
        served_columns.check_together(columns, context)
        if place:
            images = context.sampler.split.of_kind(columns, "image", "mask")
            columns = [name for name in columns if name in images or name in OF_EACH_VIEW]
        self._place, self._key = place, context.sampler.key
        self.producers = producers_for(columns, context)
        self.with_ops = {p.name: p for p in self.producers if isinstance(p, OpsImageProducer)}

    def draw(self, run: Run) -> Draws | None:
        """The recipe's ops are drawn for one column's shapes, which any other images share."""
        return next((each.draw(run) for each in self.with_ops.values()), None)

    def share(self, run: Run, parts: Parts) -> Share:
        """Return its share of the first view's run, and of whole frames' tensors."""
        if self._place:
            run = run._replace(key=self._key._replace(epoch=run.key.epoch))
            parts = [(rows, tensors_of_view(out, self._place)) for rows, out in parts]
        return Share(run, self.draw(run), parts)

    def specs(self, step: int, count: int) -> TensorSpecs:
        specs = tuple(spec for each in self.producers for spec in each.specs(step, count))
        return specs_in_frame(specs, self._place)

    def scratch_bytes(self, samples: int) -> int:
        return sum(each.scratch_bytes(samples) for each in self.producers)

    def narrow(self, steps: range) -> None:
        """Have `scratch_bytes` hold for these steps alone."""
        for producer in self.producers:
            producer.narrow(steps)
