"""Which part of an image a function saw, and which of its results have places."""

from collections.abc import Collection, Mapping, Sequence

from batchwell._core.protocol.placement import UNREPEATABLE, Placement, of_variant
from batchwell._core.protocol.writes import ColumnSpec
from batchwell._planning.transforms.moves import moves_pixels
from batchwell._planning.views import View

_LOCAL = "steps of your own", UNREPEATABLE


def placements(
    views: Sequence[View],
    variants: Sequence[int],
    specs: Mapping[str, ColumnSpec],
    following_buckets: Collection[str],
) -> dict[str, Placement]:
    """Return that of each new column, unless nothing that the views serve has places."""
    plans = [view.fetcher.plan for view in views]
    if not plans[0].geometries:
        return {}
    local = [_LOCAL if moves_pixels(view.local, view.fetcher.plan) else () for view in views]
    geometries = [
        (*of_variant(plan.geometries, variant), *steps)
        for variant in variants
        for plan, steps in zip(plans, local, strict=True)
    ]
    least_axes = 2 + bool(plans[0].of_kind("text"))  # two may also be a caption's tokens
    return {
        name: Placement(
            geometries=geometries,
            spatial=spec.kind in ("image", "mask")
            or len(spec.shape) - spec.variants >= least_axes
            or name in following_buckets,
        )
        for name, spec in specs.items()
    }
