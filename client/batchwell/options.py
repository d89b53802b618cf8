"""The keyword arguments of `Client`'s methods, typed so that an editor completes them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from batchwell._core.protocol.axes import Axes
from batchwell._core.recipe import Dequantize, DType, Normalize, Recipe


class RecipeOptions(TypedDict, total=False):
    """A preset, a recipe or a transform, and the fields that are laid over it."""

    recipe: str | Recipe
    size: int | None
    ops: str | None
    flip: bool
    pad_crop: int
    translate: float
    bits: int
    dequantize: Dequantize | None
    gaussian: float
    logit: float | None
    low: float
    high: float
    normalize: Normalize | None
    mean: Sequence[float] | float | None
    std: Sequence[float] | float | None
    dtype: DType
    one_hot: bool
    transform: Callable[[Any], Any] | Sequence[Callable[[Any], Any]] | None


class MemberOptions(TypedDict, total=False):
    """Which of a dataset's samples are selected."""

    split: str
    holdout: int
    classes: Sequence[int | str] | None
    per_class: int | None
    subset_seed: int
    limit: int | None
    indices: Any  # a list, an array or a tensor
    fingerprint: str | None


class SampleOptions(RecipeOptions, MemberOptions, total=False):
    """What loaders, datasets and processors all take."""

    columns: Sequence[str] | None
    hashes: Mapping[str, str] | None
    variant: int | None
    view: int
    views: int | None
    augment: bool | None
    seed: int
    wire: Literal["auto", "values", "pixels"]
    framework: Literal["torch", "numpy"]


class DatasetOptions(SampleOptions, total=False):
    """The options of `Client.dataset`."""

    log_det: bool
    axes: Axes
    target_transform: Callable[[Any], Any] | None


class LoaderOptions(SampleOptions, total=False):
    """The options of `Client.loader`."""

    shuffle: bool | None
    epoch: int
    batch_size: int
    rank: int | None
    world_size: int | None
    offset: int
    step: int
    drop_last: bool
    pad_last: bool
    weights: Any  # a list, an array, a tensor or "balanced"
    epoch_size: int | None
    repeats: int
    buckets: Sequence[Sequence[int]] | None
    center_crop: bool
    endless: bool
    advance: bool | None
    distributed: bool | None
    device: Any
    axes: Axes
    prefetch: int
    workers: int | None
