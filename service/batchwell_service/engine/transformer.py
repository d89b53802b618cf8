"""The load and ops stages of one job, where an array cannot be served as it is."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.recipe import Recipe
from batchwell.errors import InvalidInput
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.kernels.images import Shape, copy_out
from batchwell_service.engine.load.files import FileReader
from batchwell_service.engine.load.readers import ArrayReader, PixelReader, Reader
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.pipeline import pipeline_for
from batchwell_service.engine.ops.scratch import apply_calls, sample_bytes, scratch_bytes
from batchwell_service.engine.ops.shapes import Shapes, image_bytes
from batchwell_service.engine.select.sampler import Run, Sampler
from batchwell_service.store.version import LARGE_IMAGE_BYTES, Split, StoredVersion

# Checking a list against all of ImageNet's shapes takes too long to do for every request.
_bounds = ByteCache(1024)


class Bounds(NamedTuple):
    """What holds for some samples, whatever is drawn for them."""

    outputs: Shapes  # up to three of the shapes that they may end in, the largest last
    sample_bytes: int  # the most scratch memory that one needs


class Transformer:
    """Reads a selection's images, and applies the recipe's `ops` or `size` to them."""

    def __init__(
        self,
        dataset: StoredVersion,
        sampler: Sampler,
        recipe: Recipe,
        cache: ByteCache,
        threads: int,
    ) -> None:
        self._sampler, self._split = sampler, sampler.split
        self.pipeline = pipeline_for(f"Resize({recipe.size})" if recipe.size else recipe.ops)
        self._has_ops = recipe.ops is not None
        split_key = dataset.key, self._split.name
        self._reader = self._open_reader(split_key, cache)
        small = isinstance(self._split, Split) and self._split.images[0].nbytes < LARGE_IMAGE_BYTES
        self._threads = 1 if small else threads  # small images are not worth the hand-over
        key = split_key, type(self._reader), self.pipeline.text, sampler.members_key
        self.bounds = _bounds.get(key, 1, lambda: self._measure(sampler.selected()))

    def settled_shape(self, dataset_name: str) -> Shape:
        """Return the one shape that all samples end in, or refuse."""
        outputs = self.bounds.outputs
        if len(outputs) == 1:
            channels, height, width = outputs.table[0].tolist()
            return channels, height, width
        some = ", ".join(map(outputs.describe, range(len(outputs))))
        if not self._has_ops:
            raise InvalidInput(
                f"ops: a batch has one shape, and {dataset_name}'s images would have several, "
                f"such as {some}: give "
                'recipe="imagenet", or ops that end in one, such as "Resize(256), CenterCrop(224)"'
            )
        settle = "Grayscale(3)" if np.ptp(outputs.channels) else "a crop, or Resize((H, W))"
        raise InvalidInput(
            f"ops: a batch has one shape, and the list may end in {some}: add {settle}"
        )

    def draw(self, run: Run) -> Draws:
        return self.pipeline.draw(run.key, run.counters, self._split.shapes(run.indices))

    def apply(self, draws: Draws, indices: NDArray, out: NDArray) -> None:
        """Write the drawn samples' images end to end into a flat array."""
        sizes = image_bytes(draws.shapes)
        starts = np.cumsum(sizes) - sizes
        apply_calls(
            draws,
            self._split.shapes(indices),
            lambda images, part: self._reader.load(images, indices[part], draws.rows_read[part]),
            lambda images, part: copy_out(images, out, starts[part]),
            self._threads,
            self._reader.loading_bytes(indices),
        )

    def sample_bytes(self, steps: range) -> int:
        """As `bounds.sample_bytes`, for these steps alone: one huge image costs only its own."""
        sampler, selection = self._sampler, self._sampler.selection
        # A check does not take turns, so it never goes through more than the selection holds.
        repeats = len(steps) * sampler.count(steps[0]) > sampler.member_count or (
            selection.endless and len(steps) * selection.global_batch_size > sampler.samples
        )
        if isinstance(self._split, Split) or repeats:
            return self.bounds.sample_bytes
        return self._measure(np.concatenate([sampler.indices(step) for step in steps])).sample_bytes

    def scratch_bytes(self, samples: int, each_bytes: int) -> int:
        return samples * self.pipeline.draw_bytes + scratch_bytes(
            samples, each_bytes, self._threads
        )

    def _open_reader(self, split_key: Hashable, cache: ByteCache) -> Reader:
        if isinstance(split := self._split, Split):
            return ArrayReader(split)
        return FileReader(split, split_key, cache) if split.holds_files else PixelReader(split)

    def _measure(self, indices: NDArray) -> Bounds:
        indices = indices[:1] if isinstance(self._split, Split) else indices
        stored = Shapes.union(Shapes(self._split.shapes(indices)))
        outputs, made_bytes, kernel_bytes = self.pipeline.trace(stored)
        working_bytes = max(kernel_bytes, int(self._reader.loading_bytes(indices).max()))
        by_size = image_bytes(outputs.table).argsort(kind="stable")
        some = list(dict.fromkeys(by_size[[0, len(by_size) // 2, -1]].tolist()))
        stored_bytes = int(image_bytes(stored.table).max())
        return Bounds(outputs[some], sample_bytes(stored_bytes, made_bytes, working_bytes))
