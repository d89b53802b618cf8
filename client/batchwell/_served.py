"""What a loader and a dataset both know about their data."""

import io
import math
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.numbered.provenance import checked_key
from batchwell._core.protocol.plan import Plan
from batchwell._core.recipe import Recipe
from batchwell._core.schema import DEFAULT_COLUMNS, IMAGE
from batchwell._core.tensors import require_torch
from batchwell._frameworks.attributes import derived
from batchwell._generated import likelihood, real_images
from batchwell._generated.arrays import as_array
from batchwell._generated.export import export, pieces_of
from batchwell._generated.masks import coloured
from batchwell._generated.postprocess import Converters, postprocess
from batchwell._generated.scoring.reference import Reference
from batchwell._planning.planner import Planner
from batchwell._planning.views import Views
from batchwell._position.holdout import HoldoutGuard
from batchwell._position.sharding import rank_of_process
from batchwell.collection import Collection
from batchwell.errors import InvalidInput
from batchwell.pictures import Picture

if TYPE_CHECKING:
    from batchwell._core.processor import Processor


class Served:
    """A selection of a served split under a recipe: the base of `Loader` and `Dataset`."""

    def __init__(self, planner: Planner, views: Views) -> None:
        self._planner, self._replicas, self._planned = planner, planner.replicas, views
        fetcher = views.each[0].fetcher
        self.name, self.class_names = fetcher.plan.dataset, fetcher.plan.class_names
        self._holdout = HoldoutGuard(fetcher, planner.replicas, planner.options.get("holdout"))
        real_images.splits.add(self)

    @property
    def fingerprint(self) -> str:
        return self._planned.each[0].fetcher.plan.fingerprint

    @property
    def columns(self) -> tuple[str, ...]:
        """What is served, in order."""
        return tuple(self._planned.each[0].fetcher.plan.columns)

    @property
    def hashes(self) -> dict[str, str]:
        """Beside the fingerprint, they name the version of the other columns and class names."""
        return dict(self._planned.each[0].fetcher.plan.hashes)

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
        """C,H,W, whatever `axes` is. None with buckets, or steps outside the service."""
        is_fixed = self._views.invertible and not self._plan.selection.buckets
        return self._plan.image_shape if is_fixed else None

    @derived
    def mean(self) -> list[float] | None:
        return self._per_channel(self._plan.recipe.mean, 0.0)

    @derived
    def std(self) -> list[float] | None:
        return self._per_channel(self._plan.recipe.std, 1.0)

    def __repr__(self) -> str:
        split = self._plan.selection.split
        shape = "x".join(map(str, self.image_shape or ["any shape"]))
        if self.columns != DEFAULT_COLUMNS:
            shape = ", ".join(self.columns)
        return f"<{type(self).__name__} {self.name}/{split}: {self._plan.samples} of {shape}>"

    @derived
    def processor(self) -> "Processor":
        """The recipe's value steps and their inverse, in torch."""
        require_torch("a processor")
        self._require_invertible()
        return self._views.processor

    def grid(
        self,
        samples: Any = None,
        nrow: int = 8,
        padding: int = 2,
        zoom: int = 1,
        *,
        masks: Any = None,
    ) -> Picture:
        """Undo the recipe on a batch of samples, and lay them out with `nrow` in each row.

        `masks` are coloured, and laid over the samples if there are any.
        """
        layout = {"nrow": nrow, "padding": padding, "zoom": zoom}
        array = None if samples is None else as_array(samples)
        looks_like_ids = array is not None and array.ndim == 3 and array.dtype.kind != "f"
        if masks is None and looks_like_ids and self._plan.of_kind("mask"):
            array, masks = None, array
        if masks is None:
            self._require_invertible()
            axes = self._planner.axes
            return Picture(
                *postprocess(self._replicas, self._plan, as_array(array), axes, **layout)
            )
        under = None if array is None else self._levels_of(array)
        plan = self._plan.model_copy(update={"recipe": Recipe(dtype="uint8")})
        return Picture(*postprocess(self._replicas, plan, coloured(masks, under), "NHWC", **layout))

    def _levels_of(self, samples: NDArray) -> NDArray:
        """Return them as NHWC levels. After local steps, only levels can be shown."""
        if samples.dtype != np.uint8:
            self._require_invertible()
        made = postprocess(self._replicas, self._plan, samples, self._planner.axes, format="npz")
        levels: NDArray = np.load(io.BytesIO(made.content))["arr_0"]
        return levels

    def export(self, samples: Any, path: str | os.PathLike[str]) -> int:
        """Undo the recipe on a tensor or an iterable of batches, and return how many were written.

        `path` ends in .npz (uint8 NHWC as `arr_0`) or .zip (PNGs), or else is a folder of PNGs.
        """
        pieces = pieces_of(real_images.unless_augmented(samples, self))
        return export(pieces, Path(path).resolve(), self._converters().of_samples)

    def collect(
        self,
        path: str | os.PathLike[str],
        total: int,
        *,
        key: str | int | os.PathLike[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Collection:
        """Gather the samples numbered 0 to `total - 1` from all ranks into what `export` writes.

        Call it on every rank, with one path on a shared file system. After a kill, call it again.
        `key` names the model's weights. Without one, a few samples are made again and compared.
        """
        if rank is None and world_size is None:
            rank, world_size = map(self._planner.options.get, ("rank", "world_size"))
        rank, world_size = rank_of_process(rank, world_size)
        about = {"dataset": self.name, "total": total, **self.recipe.changed()}
        about |= {"fingerprint": self.fingerprint, "key": checked_key(key)}
        return Collection(Path(path).resolve(), about, rank, world_size, self._converters())

    def export_reference(self, path: str | os.PathLike[str]) -> int:
        """Write the real images that belong beside the samples, as `export` would write samples.

        They are the selection in stored order, at the served size, with no flip, shift or noise.
        """
        converters, reference = self._converters(), self._reference()
        pieces = reference.pieces(range(reference.count))
        return export(pieces, Path(path).resolve(), converters.of_levels)

    def score(
        self, samples: Any, *, device: Any = None, timeout: float | None = 3600, **options: Any
    ) -> dict[str, float]:
        """Return `fid`, `kid` and the count of `samples`, for a path, a tensor or batches.

        It waits up to `timeout` seconds for a collection. Other options are torch-fidelity's.
        """
        if not find_spec("torch_fidelity"):
            raise InvalidInput(
                "score needs torch-fidelity: run `pip install '.[score]'` in batchwell's folder"
            )
        from batchwell._generated.scoring.score import score

        if isinstance(samples, str | os.PathLike):
            samples = Path(samples).resolve()
        device = self._planner.options.get("device") if device is None else device
        converters = self._converters()
        return score(samples, self._reference(), converters, device, timeout, options)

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
        plan = self._plan
        # Steps that run outside the service may normalize.
        if not (self._views.invertible and plan.of_kind("image")):
            return None
        channels = len(plan.tables.values) if plan.tables else (plan.image_shape or [1])[0]
        return list(values or [default] * channels)

    @property
    def _is_endless(self) -> bool:
        return self._plan.selection.endless

    @property
    def _augments(self) -> bool:
        """Whether its images may differ at random from those stored. Dequantization is undone."""
        for view in self._views.each:
            plan = view.fetcher.plan
            recipe = plan.recipe.model_copy(update={"dequantize": "none"})
            if plan.model_copy(update={"recipe": recipe}).is_random:
                return True
        return any(view.local and view.local.steps for view in self._views.each)

    def _converters(self) -> Converters:
        self._require_invertible()
        return Converters(self._replicas, self._plan, self._planner.axes)

    def _reference(self) -> Reference:
        if self._plan.selection.buckets:
            raise InvalidInput("a reference has one shape: use a loader without buckets")
        return Reference(self._replicas, self._views.each[0].fetcher)

    def _require_invertible(self) -> None:
        if IMAGE not in self.columns:
            raise InvalidInput(
                f"this undoes a recipe for the column image, and {', '.join(self.columns)} are "
                "served: use a loader or dataset of images, whose recipe gives your samples' range"
            )
        if not self._views.invertible:
            raise InvalidInput(
                "the service cannot undo steps that run outside it, nor views whose values are "
                "made in different ways: use a dataset with just the steps that make the values"
            )
