"""Makes all views of a column of mixed sizes or kept files from one reading of each image."""

from collections.abc import Sequence

from batchwell_service.engine.ops import shared_scratch
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.image_ops import OpsImageProducer
from batchwell_service.engine.producers.producer import Parts
from batchwell_service.engine.select.sampler import Run


class SharedImages:
    """Runs the ops of a column's producers, one for each view. Their `fill` then does the rest."""

    def __init__(self, producers: Sequence[OpsImageProducer]) -> None:
        self._producers = producers

    def apply(self, shares: Sequence[tuple[Run, Draws | None, Parts]]) -> None:
        first, indices = self._producers[0], shares[0][0].indices
        views = [
            (draws, each.store_for(draws, parts))
            for each, (_, draws, parts) in zip(self._producers, shares, strict=True)
            if draws
        ]
        shared_scratch.apply_views(
            views,
            first.shapes(indices),
            lambda images, part, windows: first.reader.load(images, indices[part], windows),
            first.threads,
            first.reader.loading_bytes(indices),
        )

    def scratch_bytes(self, samples: int) -> int:
        """Every view's draws and levels are held until the last part is done."""
        bounds, threads = [p.sample_bytes for p in self._producers], self._producers[0].threads
        held_bytes = samples * sum(each.held_bytes for each in self._producers)
        return held_bytes + shared_scratch.scratch_bytes(samples, bounds, threads)
