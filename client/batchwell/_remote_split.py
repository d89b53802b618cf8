"""What a loader and a dataset both know about their data."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchwell._frameworks.attributes import derived
from batchwell._planner import Planner
from batchwell._protocol.plan import Plan
from batchwell._protocol.wire import Array
from batchwell._samples import likelihood
from batchwell._samples.export import export
from batchwell._samples.postprocess import Postprocessed, postprocess
from batchwell._tensors import as_array, require_torch
from batchwell._views import Views
from batchwell.errors import InvalidInput
from batchwell.pictures import Picture
from batchwell.recipe import Recipe

if TYPE_CHECKING:
    from batchwell.processor import Processor


class RemoteSplit:
    """A selection of a served split under a recipe: the base of `Loader` and `Dataset`."""

    def __init__(self, planner: Planner, views: Views) -> None:
        self._planner, self._replicas, self._planned = planner, planner.replicas, views
        plan = views.each[0].fetcher.plan
        self.name, self.fingerprint = plan.dataset, plan.fingerprint
        self.class_names = plan.class_names

    @property
    def _views(self) -> Views:
        return self._planned

    @property
    def _plan(self) -> Plan:
        return self._views.each[0].fetcher.plan

    @derived
    def recipe(self) -> Recipe:
        """What the service does, resolved."""
        return self._plan.recipe

    @derived
    def image_shape(self) -> tuple[int, int, int] | None:
        """C,H,W, whatever `axes` is. None if steps outside the service may change it."""
        return self._plan.image_shape if self._views.invertible else None

    @derived
    def mean(self) -> list[float] | None:
        return self._per_channel(self._plan.recipe.mean, 0.0)

    @derived
    def std(self) -> list[float] | None:
        return self._per_channel(self._plan.recipe.std, 1.0)

    def __repr__(self) -> str:
        split, shape = (
            self._plan.selection.split,
            "x".join(map(str, self.image_shape or ["any shape"])),
        )
        return f"<{type(self).__name__} {self.name}/{split}: {self._plan.samples} of {shape}>"

    @derived
    def processor(self) -> "Processor":
        """The recipe's value steps and their inverse, in torch."""
        require_torch("a processor")
        self._require_invertible()
        return self._views.processor

    def grid(self, samples: Any, nrow: int = 8, padding: int = 2, zoom: int = 1) -> Picture:
        """Undo the recipe on a batch of samples, and lay them out with `nrow` in each row."""
        self._require_invertible()
        return Picture(*self._postprocess(as_array(samples), nrow=nrow, padding=padding, zoom=zoom))

    def export(self, samples: Any, path: str | os.PathLike[str]) -> int:
        """Undo the recipe on a tensor or an iterable of batches, and return how many were written.

        `path` ends in .npz (uint8 NHWC as `arr_0`) or .zip (PNGs), or else is a folder of PNGs.
        """

        def convert(part: Array, kind: str) -> bytes:
            return self._postprocess(part, format=kind).content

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

    def _per_channel(self, values: tuple[float, ...] | None, default: float) -> list[float] | None:
        if not self._views.invertible:  # steps that run outside the service may normalize
            return None
        plan = self._plan
        channels = len(plan.tables.values) if plan.tables else (plan.image_shape or [1])[0]
        return list(values or [default] * channels)

    def _postprocess(self, samples: Array, **options: Any) -> Postprocessed:
        if self._planner.axes != "NCHW":
            options["axes"] = self._planner.axes
        return postprocess(self._replicas, self._plan, samples, **options)

    def _require_invertible(self) -> None:
        if not self._views.invertible:
            raise InvalidInput(
                "the service cannot undo steps that run outside it, nor views whose values are "
                "made in different ways: use a dataset with just the steps that make the values"
            )
