"""Checks of the columns that a loader or a dataset is to serve."""

from collections.abc import Mapping, Sequence
from typing import Any

from batchwell._core.schema import CROP_TOP_LEFT, FLIPPED
from batchwell._planning.transforms.description import name_of
from batchwell._planning.transforms.moves import moves_pixels
from batchwell._planning.views import View
from batchwell.errors import InvalidInput


def checked_columns(given: Any) -> tuple[str, ...]:
    """A set has no order to unpack in, and a string would be taken for its letters."""
    if given is None:
        return ()
    listed = isinstance(given, Sequence) and not isinstance(given, str) and given
    if not (listed and all(isinstance(name, str) and name not in ("", "none") for name in given)):
        raise InvalidInput(f"columns={given!r:.80}: give a list, such as ['image', 'caption']")
    return tuple(given)


def refuse_unpaired_steps(view: View) -> None:
    """Steps that run here may move an image away from what was computed of it."""
    plan = view.fetcher.plan
    computed = [
        name
        for name, kind in plan.columns.items()
        if kind.from_views or name in (CROP_TOP_LEFT, FLIPPED, *plan.aligned)
    ]
    if computed and view.local and moves_pixels(view.local, plan):
        steps = ", ".join(map(name_of, view.local.steps))
        raise InvalidInput(
            f"transform: the steps that would run here ({steps}) may move pixels, and "
            f"{computed[0]} would no longer match the image: crop and flip with torchvision's "
            "steps, before any of your own, or serve the images apart"
        )


def refuse_overruled_crop(options: Mapping[str, Any], view: View) -> None:
    """The service crops in the centre beside what was made of that crop."""
    selection = view.fetcher.plan.selection
    if options.get("center_crop") is False and selection.center_crop and selection.augment:
        raise InvalidInput(
            "center_crop=False asks for random crops, and these columns were made of the central "
            "one: leave it out, or serve the images apart"
        )
