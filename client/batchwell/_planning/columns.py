"""Checks of the columns that a loader or a dataset is to serve."""

from collections.abc import Sequence
from typing import Any

from batchwell._planning.transforms.description import name_of
from batchwell._planning.views import View
from batchwell.errors import InvalidInput

_VALUE_STEPS = "ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype", "Normalize"


def checked_columns(given: Any) -> tuple[str, ...]:
    """A set has no order to unpack in, and a string would be taken for its letters."""
    if given is None:
        return ()
    listed = isinstance(given, Sequence) and not isinstance(given, str) and given
    if not (listed and all(isinstance(name, str) and name not in ("", "none") for name in given)):
        raise InvalidInput(f"columns={given!r:.80}: give a list, such as ['image', 'caption']")
    return tuple(given)


def refuse_unpaired_steps(view: View) -> None:
    """Steps that run here see one image, and may move its pixels away from its partners'."""
    plan = view.fetcher.plan
    made_from_views = [name for name, kind in plan.columns.items() if kind.from_views]
    paired = [*plan.of_kind("image", "mask"), *made_from_views]
    steps = view.local.steps if view.local else ()
    if len(paired) > 1 and not all(map(_changes_only_values, steps)):
        raise InvalidInput(
            f"transform: from {name_of(steps[0])} on it would run "
            f"here, on one image at a time, and {paired[1]} might no longer match {paired[0]}: "
            "leave those steps out, and apply them to the items or the batches"
        )


def refuse_ragged_masks(view: View) -> None:
    """Local steps may bring a batch's images to one shape, but nothing would its masks."""
    if view.fetcher.wire == "ragged" and (masks := view.fetcher.plan.of_kind("mask")):
        raise InvalidInput(
            f"a batch has one shape, and {masks[0]}'s masks have several: select some of one "
            "shape, or use client.dataset"
        )


def _changes_only_values(step: Any) -> bool:
    kind = type(step)
    return kind.__module__.startswith("torchvision.") and kind.__name__ in _VALUE_STEPS
