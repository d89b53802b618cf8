"""Which part of an image a function saw, so that its results are served only where they match."""

from collections.abc import Mapping, Sequence

from batchwell._core.protocol.buckets import Placement, least_certain
from batchwell._core.protocol.writes import ColumnSpec
from batchwell._http.replicas import Replicas
from batchwell._planning.randomness import may_move_at_random
from batchwell._planning.transforms.local import changes_only_values
from batchwell._planning.views import View


def placement_seen(views: Sequence[View], replicas: Replicas) -> Placement | None:
    """Return None if nothing that the views serve has places."""
    if not (seen := [each for view in views if (each := view.fetcher.plan.placement)]):
        return None
    steps = (step for view in views if view.local for step in view.local.steps)
    if views[0].fetcher.plan.selection.buckets and not all(map(changes_only_values, steps)):
        return "other"
    if any(may_move_at_random(view, replicas) for view in views):
        return "other"
    if len(views) > 1:  # the column `variant` says which are mirror images
        seen = ["centre" if each == "mirrored" else each for each in seen]
    return least_certain(*seen)


def placements(
    views: Sequence[View], replicas: Replicas, specs: Mapping[str, ColumnSpec]
) -> dict[str, Placement]:
    """Return that of each new column that has places. Two axes may also be a caption's tokens."""
    least_axes = 2 + bool(views[0].fetcher.plan.of_kind("text"))
    seen = placement_seen(views, replicas)
    return {
        name: seen
        for name, spec in specs.items()
        if seen
        if spec.kind in ("image", "mask") or len(spec.shape) - spec.variants >= least_axes
    }
