"""Refuses columns that a split lacks, or that cannot be served together under a recipe."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from batchwell._core.schema import (
    CROP_TOP_LEFT,
    DEFAULT_COLUMNS,
    FLIPPED,
    IMAGE,
    LABEL,
    NOT_STORED,
    RENAMED,
)
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.alignment import are_centred, check_aligned
from batchwell_service.engine.bucketing import made_in_buckets
from batchwell_service.engine.ops.pipeline import pipeline_for
from batchwell_service.engine.producers.producer import Context
from batchwell_service.store.derived import is_current
from batchwell_service.store.version import Split, StoredVersion

_MAX_SERVED = 64  # so that a frame's header stays small


def check_stored(dataset: StoredVersion, split: Split, columns: Sequence[str]) -> None:
    if len(columns) > _MAX_SERVED:
        raise TooLarge(f"columns has {len(columns):,} names: ask for up to {_MAX_SERVED}")
    for place, name in enumerate(columns):
        if name in columns[:place]:
            raise InvalidInput(f"columns has {name!r:.80} twice: give it once")
        if name not in split.entries and name not in NOT_STORED:
            hint = _hint(dataset, split, name, tuple(columns) == DEFAULT_COLUMNS)
            raise InvalidInput(
                f"columns: {dataset.name}'s {split.name} has no column {name!r:.80}, only "
                f"{', '.join(split.entries)}{hint}"
            )


def check_views(split: Split, columns: Sequence[str], wires: Sequence[str]) -> None:
    """Refuse several views, on these wires, that one frame cannot hold."""
    if not (images := split.of_kind(columns, "image", "mask")):
        raise InvalidInput(f"views act on images, and {', '.join(columns)} are none: leave it out")
    if not set(wires) <= {"values", "pixels"}:
        raise InvalidInput("views need wire=values or wire=pixels: ask for any other with view=")
    if len(columns) + len(images) * (len(wires) - 1) > _MAX_SERVED:
        raise TooLarge(f"the views have over {_MAX_SERVED} columns in all: ask for some at a time")


def _hint(dataset: StoredVersion, split: Split, name: str, by_default: bool) -> str:
    if elsewhere := dataset.manifest.entries(name):
        return f". It is in {', '.join(elsewhere)}"
    if name == "mask":
        return f". A batch's mask marks its fillers, so masks are stored as {RENAMED[name]}"
    if by_default:
        return ": say which to serve, with columns="
    near = get_close_matches(RENAMED.get(name, name[:80]), [*split.entries, *NOT_STORED], n=1)
    return f"; did you mean {near[0]}?" if near else ""


def first_image(dataset: StoredVersion, split: Split, columns: Sequence[str]) -> str | None:
    """Return the column that a recipe is resolved for: grey ones beside it are served as RGB."""
    check_stored(dataset, split, columns)
    images = sorted(split.of_kind(columns, "image"), key=lambda name: name != IMAGE)
    return max(images, key=lambda name: dataset.manifest.channels_of(name) or 0, default=None)


def check_together(columns: Sequence[str], context: Context) -> None:
    split, selection = context.sampler.split, context.sampler.selection
    kinds = {name: split.entries[name].holds for name in columns if name not in NOT_STORED}
    if selection.variant and all(kind.variants == 1 for kind in kinds.values()):
        raise InvalidInput(
            f"variant={selection.variant}: none of {', '.join(columns)} has variants; leave it out"
        )
    entries = {name: split.entries[name] for name in kinds}
    for name in (name for name, entry in entries.items() if not is_current(entry, entries)):
        raise InvalidInput(
            f"{name} was made from other values of {', '.join(entries[name].inputs or ())} than "
            "these: add it again with replace=True, or serve it without them"
        )
    images, paired = (split.of_kind(columns, "image", *more) for more in ((), ["mask"]))
    if selection.buckets:
        _check_buckets(columns, paired, context)
    if not paired:
        _check_geometry_without_images(columns, context)
    if not images:
        _check_no_values(columns, context, has_masks=bool(paired))
    if not paired:
        return
    if context.wire == "pixels" and images not in ([IMAGE], []):
        raise InvalidInput(f"wire=pixels is for the column {IMAGE} alone: use wire=values")
    _check_pairs(paired, context)
    check_aligned(split, columns, context.recipe, selection)


def _check_buckets(columns: Sequence[str], paired: list[str], context: Context) -> None:
    sampler, buckets = context.sampler, context.sampler.selection.buckets or ()
    if context.wire in ("ragged", "files"):
        raise InvalidInput(f"buckets and wire={context.wire} exclude each other: give only one")
    if paired and (side := max(map(max, buckets))) > context.max_side:
        raise TooLarge(f"buckets have a side of {side}, past the limit of {context.max_side} px")
    for how in made_in_buckets(sampler.split, columns, sampler.selection).values():
        if how.shapes:
            _check_pairs(list(dict.fromkeys([sampler.sides_of or "", how.sides_of])), context)


def _check_geometry_without_images(columns: Sequence[str], context: Context) -> None:
    """The corner of a central crop is known, and nothing else of how an array was made."""
    is_centred = are_centred(context.sampler.split, columns, context.sampler.selection)
    for name in sorted({FLIPPED, *[CROP_TOP_LEFT] * (not is_centred)} & {*columns}):
        raise InvalidInput(
            f"columns: {name} says what is done to an image, and none is served. For what was "
            f"done in add_columns, give it columns=['image', {name!r}], and have its function "
            "return that under a name of your own"
        )


def _check_no_values(columns: Sequence[str], context: Context, has_masks: bool) -> None:
    usable = {"one_hot"} if LABEL in columns else set()
    if has_masks:
        usable |= {"size", "flip", "pad_crop", "translate"}
        usable |= {"ops"} if pipeline_for(context.recipe.ops).moving else set()
    if unusable := sorted(context.recipe.changed().keys() - usable):
        raise InvalidInput(
            f"the recipe has {', '.join(unusable)}, which none of {', '.join(columns)} can use: "
            "leave the recipe out, or add a column of images"
        )


def _check_pairs(names: list[str], context: Context) -> None:
    """One draw is made for all of a sample's images and masks, so they must have one size."""
    sampler, split = context.sampler, context.sampler.split
    if len(names) < 2:
        return

    def mismatch() -> str:
        selected = sampler.selected()
        first, *others = (split.column(name).shapes(selected)[:, -2:] for name in names)
        for name, sides in zip(names[1:], others, strict=True):
            for at in np.flatnonzero((sides != first).any(1))[:1]:
                sizes = ["x".join(map(str, each[at])) for each in (first, sides)]
                return (
                    f"sample {selected[at]}'s {names[0]} is {sizes[0]}, and its {name} {sizes[1]}"
                )
        return ""

    key = "pairs", *(split.column(name).key for name in names), sampler.members_key
    if fault := context.cache.get(key, 256, mismatch):
        raise InvalidInput(
            f"{fault}: images and masks that are served together must have one size. Store "
            "them at one size, as `batchwell import --size N` does"
        )
