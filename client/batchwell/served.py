"""What a loader and a dataset both know about their data."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from batchwell.feed import Feed
from batchwell.pictures import Picture, postprocess
from batchwell.replicas import Replicas
from batchwell.tensors import as_array, require_torch

if TYPE_CHECKING:
    from batchwell.processor import Processor


class Served:
    def __init__(self, replicas: Replicas, feed: Feed) -> None:
        self._replicas, self._feed, self._plan = replicas, feed, feed.plan
        self.name = self._plan.dataset
        self.fingerprint = self._plan.fingerprint
        self.recipe = self._plan.recipe
        self.image_shape = self._plan.image_shape
        self.class_names = self._plan.class_names
        self.mean = list(self.recipe.mean or [0.0] * self.image_shape[0])
        self.std = list(self.recipe.std or [1.0] * self.image_shape[0])

    @cached_property
    def processor(self) -> "Processor":
        """The recipe's value steps and their inverse, in torch."""
        require_torch("a processor")
        from batchwell.processor import Processor

        return Processor(self.recipe)

    def grid(self, samples: Any, nrow: int = 8, padding: int = 2, zoom: int = 1) -> Picture:
        """Undo the recipe on (B,C,H,W) samples, and lay them out with `nrow` in each row."""
        layout = {"nrow": nrow, "padding": padding, "zoom": zoom}
        return Picture(*postprocess(self._replicas, self._plan, as_array(samples), **layout))
