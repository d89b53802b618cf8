"""Keeps what was made from an image beside that same part of the image, and no other."""

from collections.abc import Sequence

from batchwell._core.protocol.placement import UNREPEATABLE, Geometry, Placement, of_variant
from batchwell._core.protocol.selection import Selection
from batchwell._core.recipe import Recipe
from batchwell._core.schema import VARIANT
from batchwell.errors import InvalidInput
from batchwell_service.engine.bucketing import made_in_buckets
from batchwell_service.engine.ops.pipeline import pipeline_for, pipeline_of
from batchwell_service.engine.ops.spelling import spell_ops
from batchwell_service.store.version import Split

_BUCKETS, _MIRROR = "buckets=", "RandomHorizontalFlip("
_FIRST = "fixed crops and flips before ToTensor and any step of your own"


def random_geometry(recipe: Recipe, selection: Selection) -> str | None:
    """Name what moves pixels at random, if anything does."""
    if pipeline_for(recipe.ops).moves_at_random:
        return recipe.ops
    if selection.buckets and selection.augment and not selection.center_crop:
        return "buckets without center_crop=True"
    shifts = (name for name in ("flip", "pad_crop", "translate") if getattr(recipe, name))
    return next(shifts, None) if selection.augment else None


def _geometry_of(recipe: Recipe, selection: Selection) -> Geometry:
    steps = []
    if selection.buckets:
        is_central = selection.center_crop or not selection.augment
        steps.append(f"{_BUCKETS}{list(selection.buckets)}" if is_central else "a bucket's crop")
    moving = (each for each in pipeline_of(recipe).moving if getattr(each, "p", None) != 0)
    steps += (spell_ops([each], with_masks=False) for each in moving)
    if selection.augment:
        steps += (name for name in ("pad_crop", "translate") if getattr(recipe, name))
        steps += [f"{_MIRROR})"] if recipe.flip else []
    return (*steps, UNREPEATABLE) if random_geometry(recipe, selection) else tuple(steps)


def _stored(split: Split, name: str) -> list[Geometry]:
    """Return none for an array that is not known to have places."""
    if (placement := split.entries[name].placement) and placement.spatial:
        return placement.geometries
    return [] if split.entries[name].holds.kind == "array" else [()]


def geometries_served(
    split: Split, columns: Sequence[str], recipe: Recipe, selection: Selection
) -> list[Geometry]:
    """Return that of the images, or else of each variant of the arrays that have places."""
    for name in split.of_kind(columns, "image", "mask"):
        return [_stored(split, name)[0] + _geometry_of(recipe, selection)]
    stored = list(filter(None, (_stored(split, name) for name in split.of_kind(columns, "array"))))
    if any(each != stored[0] for each in stored):
        return [("arrays of different crops", UNREPEATABLE)]
    return stored[0] if stored else []


def aligned_arrays(split: Split, columns: Sequence[str]) -> list[str]:
    """Return the arrays whose places follow those of an image or a mask that is served."""
    paired = split.of_kind(columns, "image", "mask")
    return [
        name
        for name in (split.of_kind(columns, "array") if paired else ())
        if _stored(split, name) or _has_the_sides_of(paired[0], name, split)
    ]


def _has_the_sides_of(image: str, array: str, split: Split) -> bool:
    shape, sides = (split.entries[name].holds.shape or () for name in (array, image))
    return bool(sides) and sides[-2:] in (shape[-2:], shape[:2])


def _placements_in_buckets(
    split: Split, columns: Sequence[str], selection: Selection
) -> list[Placement]:
    made = made_in_buckets(split, columns, selection)
    return list(filter(None, (split.entries[name].placement for name in made)))


def _is_centred(placement: Placement) -> bool:
    """Whether it was of a bucket's central crop, mirrored or not."""
    return all(
        each[0].startswith(_BUCKETS)
        and all(x.startswith((_MIRROR, UNREPEATABLE)) for x in each[1:])
        for each in (geometry or ("",) for geometry in placement.geometries)
    )


def are_centred(split: Split, columns: Sequence[str], selection: Selection) -> bool:
    """Whether some of the columns were made in these buckets, and all those of the centre."""
    placements = _placements_in_buckets(split, columns, selection)
    return bool(placements) and all(map(_is_centred, placements))


def with_their_crop(selection: Selection, split: Split, columns: Sequence[str]) -> Selection:
    """Images that are served beside what was made of their central crop get that crop."""
    has_no_images = not split.of_kind(columns, "image", "mask")
    placements = _placements_in_buckets(split, columns, selection)
    if any(_is_centred(each) and (each.spatial or has_no_images) for each in placements):
        return selection.model_copy(update={"center_crop": True})
    return selection


def variant_source(split: Split, columns: Sequence[str]) -> str | None:
    """Return the column that `variant` follows: the first made from views, or else the first."""
    several = [n for n in columns if n in split.entries and split.entries[n].holds.variants > 1]
    return max(several, key=lambda name: split.entries[name].holds.from_views, default=None)


def check_aligned(
    split: Split, columns: Sequence[str], recipe: Recipe, selection: Selection
) -> None:
    """Refuse a column that would show another part of a sample than the first image does."""
    image, *others = split.of_kind(columns, "image", "mask")
    at_random, stored = random_geometry(recipe, selection), _stored(split, image)[0]
    for name in (name for name in columns if at_random and name in split.entries):
        if (kind := split.entries[name].holds).from_views and kind.variants > 1:
            raise InvalidInput(
                f"{name}'s variants were made from views, and would not match an image with random "
                f"geometry ({at_random}): leave that out, and use the column {VARIANT} to do to "
                "each image what its view did"
            )
    for name in others:
        if _field_of_view(own := _stored(split, name)[0]) != _field_of_view(stored):
            raise InvalidInput(
                f"columns: {name} was made from {_spell(own)}, and {image} shows {_spell(stored)}: "
                f"make both in one call, or give {name} a loader of its own"
            )
    for name in aligned_arrays(split, columns):
        if made := _stored(split, name):
            source = variant_source(split, columns) or name
            is_told = VARIANT in columns and split.entries[source].draw == split.entries[name].draw
            _check_array(name, made, stored + _geometry_of(recipe, selection), selection, is_told)
        elif at_random:
            raise InvalidInput(
                f"{name} has the image's height and width, and would not be moved with it "
                f"({at_random}): leave that out, or give {name} a loader of its own, with one seed"
            )


def _check_array(
    name: str, made: list[Geometry], shown: Geometry, selection: Selection, is_told: bool
) -> None:
    """`is_told` says whether a batch has the number of this column's variant."""
    fitting = [n for n, each in enumerate(made) if _field_of_view(each) == _field_of_view(shown)]
    is_drawn = selection.augment and selection.variant is None
    served = made if is_drawn else [of_variant(made, selection.variant or 0)]
    unfit = next((each for each in served if _field_of_view(each) != _field_of_view(shown)), None)
    if unfit is None or (fitting and is_told):
        return
    if fitting:
        way_out = (
            f"give variant={fitting[0]}, or ask for the column {VARIANT} too, which follows the "
            "first column that was made from views"
        )
    elif _is_unrepeatable(unfit):
        way_out = f"give {name} a loader of its own, or make it with {_FIRST}"
    else:
        way_out = (
            f"give the image that geometry, with augment=False and {_FIRST}. A Resize may follow. "
            f"Or give {name} a loader of its own"
        )
    raise InvalidInput(
        f"columns: {name} was made from {_spell(unfit)}, and would be served beside "
        f"{_spell(shown)}: {way_out}"
    )


def _field_of_view(geometry: Geometry) -> Geometry:
    """Resizing at the end changes no place."""
    while geometry and geometry[-1].startswith("Resize("):
        geometry = geometry[:-1]
    return geometry


def _is_unrepeatable(geometry: Geometry) -> bool:
    return any(step.startswith(UNREPEATABLE) for step in geometry)


def _spell(geometry: Geometry) -> str:
    if not geometry:
        return "the whole image"
    steps = ", ".join(step for step in geometry if not step.startswith(UNREPEATABLE))
    if _is_unrepeatable(geometry):
        return f"an image that is moved at random or by local steps ({steps})"
    return f"the image after {steps}"
