"""What a loader and a dataset both know about their data."""

import math
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchwell._net.replicas import Replicas
from batchwell._protocol.wire import Array
from batchwell._samples import likelihood
from batchwell._samples.export import export
from batchwell._samples.postprocess import postprocess
from batchwell._tensors import as_array, require_torch
from batchwell._views import Views
from batchwell.errors import InvalidInput
from batchwell.pictures import Picture

if TYPE_CHECKING:
    from batchwell.processor import Processor


class RemoteSplit:
    """A selection of a served split under a recipe: the base of `Loader` and `Dataset`."""

    def __init__(self, replicas: Replicas, views: Views) -> None:
        self._replicas, self._views, self._plan = replicas, views, views.each[0].fetcher.plan
        self._invertible = invertible = views.invertible
        self.name = self._plan.dataset
        self.fingerprint = self._plan.fingerprint
        self.recipe = self._plan.recipe
        # Steps that run outside the service may change the shape, and normalize.
        self.image_shape = self._plan.image_shape if invertible else None
        self.class_names = self._plan.class_names
        channels = (
            len(self._plan.tables.values) if self._plan.tables else (self.image_shape or [1])[0]
        )
        self.mean = list(self.recipe.mean or [0.0] * channels) if invertible else None
        self.std = list(self.recipe.std or [1.0] * channels) if invertible else None

    def __repr__(self) -> str:
        split, shape = (
            self._plan.selection.split,
            "x".join(map(str, self.image_shape or ["any shape"])),
        )
        return f"<{type(self).__name__} {self.name}/{split}: {self._plan.samples} of {shape}>"

    @cached_property
    def processor(self) -> "Processor":
        """The recipe's value steps and their inverse, in torch."""
        require_torch("a processor")
        self._require_invertible()
        from batchwell.processor import Processor

        return Processor(self.recipe)

    def grid(self, samples: Any, nrow: int = 8, padding: int = 2, zoom: int = 1) -> Picture:
        """Undo the recipe on (B,C,H,W) samples, and lay them out with `nrow` in each row."""
        self._require_invertible()
        options = {"nrow": nrow, "padding": padding, "zoom": zoom}
        return Picture(*postprocess(self._replicas, self._plan, as_array(samples), **options))

    def export(self, samples: Any, path: str | os.PathLike[str]) -> int:
        """Undo the recipe on a tensor or an iterable of batches, and return how many were written.

        `path` ends in .npz (uint8 NHWC as `arr_0`) or .zip (PNGs), or else is a folder of PNGs.
        """

        def convert(part: Array, kind: str) -> bytes:
            return postprocess(self._replicas, self._plan, part, format=kind).content

        self._require_invertible()
        return export(samples, Path(path).resolve(), convert)

    def bits_per_dim(self, log_prob: Any, log_det: Any = None, discrete: bool = False) -> Any:
        """Convert each sample's log-density in nats, or with `discrete` its log-probability."""
        self._require_invertible()
        if not self.image_shape:
            raise InvalidInput(
                "bits_per_dim needs images of one shape: crop or resize them on the service"
            )
        dimensions = math.prod(self.image_shape)
        if discrete:
            return -log_prob / (dimensions * math.log(2))
        return likelihood.bits_per_dim(self.recipe, dimensions, log_prob, log_det)

    def _require_invertible(self) -> None:
        if not self._invertible:
            raise InvalidInput(
                "the service cannot undo steps that run outside it, nor views whose values are "
                "made in different ways: use a dataset with just the steps that make the values"
            )
