"""Checks of the columns that a loader or a dataset is to serve."""

from collections.abc import Sequence
from typing import Any

from batchwell._core.schema import CROP_TOP_LEFT, FLIPPED
from batchwell._planning.transforms.description import name_of
from batchwell._planning.transforms.local import changes_only_values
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
        if kind.from_views
        or name in (CROP_TOP_LEFT, FLIPPED)
        or (kind.kind == "array" and name in plan.bucket_shapes)
    ]
    steps = view.local.steps if view.local else ()
    if computed and not all(map(changes_only_values, steps)):
        raise InvalidInput(
            f"transform: from {name_of(steps[0])} on it would run here, and {computed[0]} "
            "might no longer match the image: leave those steps out, and apply them to the items "
            "or the batches"
        )
