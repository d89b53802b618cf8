"""Whether local steps move pixels. They may be any code, so they are tried on a marked image."""

from dataclasses import replace
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.plan import Plan
from batchwell._core.tensors import is_tensor
from batchwell._planning.transforms.generators import Generators
from batchwell._planning.transforms.local import LocalSteps, changes_only_values, is_colour

TRIES = 64  # a step with p=0.1 then goes unnoticed once in 850 times

_PHOTOGRAPHS = (384, 512), (500, 333)  # no crop leaves both whole
_MARK = (5 / 8, 7 / 8), (1 / 8, 3 / 8)  # its rows and columns, off every axis of symmetry


def moves_pixels(local: LocalSteps | None, plan: Plan) -> bool:
    """Resizing the whole image moves none. Steps that give no image back count as moving."""
    steps = tuple(step for step in (local.steps if local else ()) if not _only_colours(step))
    if local is None or all(map(changes_only_values, steps)):
        return False
    local, generators = replace(local, steps=steps, channels_last=False), Generators(steps)
    shapes = plan.selection.buckets or (
        [plan.image_shape[1:]] if plan.image_shape else _PHOTOGRAPHS
    )
    channels = plan.image_shape[0] if plan.image_shape else 3
    is_levels = local.image == "PIL" or plan.recipe.dtype == "uint8"

    def result(mark: NDArray, level: int, seed: int) -> NDArray:
        ramp = np.linspace(0, 255, mark.shape[1])  # a flat image could not be standardized
        levels = np.repeat(np.where(mark, level, ramp).astype(np.uint8)[None], channels, 0)
        image = levels if is_levels else levels / np.float32(255)
        given = (
            image.copy() if k == "image" else (mark & bool(level)).astype(np.int64)
            for k in local.kinds
        )
        generators.seed(seed, seed, seed, seed)
        return _planes(local(*given)[0])

    def keeps_the_mark(seed: int) -> bool:
        mark = np.zeros(sides := shapes[seed % len(shapes)], bool)
        mark[tuple(map(_span, _MARK, sides))] = True
        return _lies_on(mark, abs(result(mark, 250, seed) - result(mark, 0, seed)).max(0))

    with generators.kept():
        try:
            return not all(map(keeps_the_mark, range(TRIES)))
        except Exception:  # the steps may take only real samples
            return True


def _only_colours(step: Any) -> bool:
    is_wrapper = type(step).__module__.startswith("torchvision.") and hasattr(step, "transforms")
    return all(map(_only_colours, step.transforms)) if is_wrapper else is_colour(step)


def _span(fractions: tuple[float, float], side: int) -> slice:
    start, stop = (int(each * side) for each in fractions)
    return slice(start, max(stop, start + 1))


def _planes(image: Any) -> NDArray:
    if is_tensor(image):
        planes = image.detach().cpu().float().numpy()
    else:
        planes = np.asarray(image, np.float32)
        planes = np.moveaxis(planes, -1, 0) if planes.shape[-1] <= 4 else planes
    return np.asarray(planes if planes.ndim == 3 else planes[None])


def _lies_on(mark: NDArray, change: NDArray) -> bool:
    """Whether the pixels that changed most have their centres on the mark."""
    found = np.nonzero(change > 0.75 * change.max())
    for at, side, marked, given in zip(
        found, change.shape, mark.nonzero(), mark.shape, strict=True
    ):
        low, high = marked.min() / given, (marked.max() + 1) / given
        # torch's `nearest` reads at a pixel's corner, which is half a pixel before its centre.
        if not (len(at) and low <= (at.min() + 0.5) / side and at.max() / side < high):
            return False
    return True
