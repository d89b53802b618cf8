"""The real images that belong beside a model's samples."""

import ast
import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.selection import MAX_POSITIONS
from batchwell._core.recipe import Recipe, levels_per_bin
from batchwell._core.schema import IMAGE
from batchwell._generated.export import piece_size
from batchwell._http.fetcher import BatchFetcher
from batchwell._http.replicas import Replicas
from batchwell._planning.planner import Planner, selection_of
from batchwell.errors import InvalidInput

_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip")
_CERTAIN_FLIPS = [f"{flip}(p=1)" for flip in _FLIPS]  # to drop one would mirror every image


class Reference:
    """A selection in stored order, at the served size, with no flip, shift or noise.

    Making one reads no image.
    """

    def __init__(self, replicas: Replicas, served: BatchFetcher) -> None:
        plan, recipe = served.plan, served.plan.recipe
        indices = np.sort(served.members(replicas)["indices"])
        options = {
            "recipe": Recipe(size=recipe.size, ops=_without_flips(recipe.ops), dtype="uint8"),
            "split": plan.selection.stored_split,
            "columns": [IMAGE],
            "indices": indices,
            "fingerprint": plan.fingerprint,
            "shuffle": False,
            "augment": True,  # so that the check below, and no other, refuses random ops
            "seed": 0,
            "batch_size": 1,
        }
        planner = Planner(replicas, plan.dataset, options, selection_of(options))
        self._replicas, self._fetcher = replicas, planner.plan(options)
        still = self._fetcher.plan
        if still.random_ops:
            raise InvalidInput(
                f"a reference must be the same every time, and these ops are random: "
                f"{still.recipe.ops}. Use a loader whose ops only resize and crop, as a "
                "preset's do with augment=False"
            )
        assert still.image_shape
        self.count, self.image_shape = len(indices), still.image_shape
        self._levels = _exported_levels(recipe)
        described = f"{still.fingerprint} {still.selection.split} {still.recipe.changed()}"
        self.key = hashlib.sha256(
            described.encode() + self._levels.tobytes() + indices.tobytes()
        ).hexdigest()

    def pieces(self, positions: Sequence[int]) -> Iterator[NDArray]:
        """Yield the images at these positions, as uint8 NHWC."""
        rows = min(piece_size(self.image_shape), MAX_POSITIONS)
        for start in range(0, len(positions), rows):
            some = {"positions": tuple(positions[start : start + rows])}
            selection = self._fetcher.plan.selection.model_copy(update=some)
            images = self._fetcher.fetch(self._replicas, selection)["images"]
            yield self._levels[images].transpose(0, 2, 3, 1)


def _without_flips(ops: str | None) -> str | None:
    """Return the list without its random flips. The service spells a list as Python would."""
    listed = ast.parse(text := f"[{ops or ''}]", mode="eval").body
    assert isinstance(listed, ast.List)
    calls = (ast.get_source_segment(text, call) or "" for call in listed.elts)
    kept = (call for call in calls if not call.startswith(_FLIPS) or call in _CERTAIN_FLIPS)
    return ", ".join(kept) or None


def _exported_levels(recipe: Recipe) -> NDArray:
    """Return what `export` makes of each stored level's value, as `Processor.to_uint8` does."""
    bins = np.arange(256) >> (8 - recipe.bits)
    return np.round(bins * levels_per_bin(recipe)).astype(np.uint8)
