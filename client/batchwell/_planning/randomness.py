"""Refuses augmentation that was not meant, and views that would have none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchwell._core.recipe import Recipe
from batchwell._core.tensors import is_tensor
from batchwell._http.replicas import Replicas
from batchwell._planning.transforms.generators import Generators
from batchwell._planning.transforms.moves import TRIES
from batchwell._planning.views import View
from batchwell.errors import InvalidInput


def refuse_unwanted_randomness(options: Mapping[str, Any], view: View, replicas: Replicas) -> None:
    """`ops` and transforms run as written, so `augment` cannot switch them off."""
    plan = view.fetcher.plan
    if plan.selection.repeats > 1 and not (plan.selection.shuffle or plan.selection.weights_hash):
        raise InvalidInput(
            f"repeats={plan.selection.repeats} without shuffling would serve only the first "
            "samples: leave it out, or for several copies of each give views"
        )
    if plan.selection.augment:
        return
    borrowed = isinstance(options.get("recipe"), Recipe) and "ops" not in options
    if borrowed and plan.random_ops:
        raise InvalidInput(
            f"the recipe's ops are random, and would augment the split {plan.selection.split}: "
            f"{plan.recipe.ops}. Give other ops, or ops=None, beside the recipe; or augment=True "
            "to keep them"
        )
    if options.get("augment") is not None and _has_random_local_steps(view, replicas):
        raise InvalidInput(
            "augment=false cannot switch off the random steps of the transform: give a transform "
            "without them, or leave augment out"
        )


def refuse_equal_views(
    options: Mapping[str, Any], views: Sequence[View], replicas: Replicas
) -> None:
    """A list of transforms says what each view is, where `views` counts on chance."""
    if len(views) == 1 or isinstance(options.get("transform"), list | tuple):
        return
    if not (views[0].fetcher.plan.is_random or _has_random_local_steps(views[0], replicas)):
        raise InvalidInput(
            f"the {len(views)} views would be equal, since nothing in them is random: give "
            "augmentation or noise, and outside a training split also augment=True"
        )


def _has_random_local_steps(view: View, replicas: Replicas) -> bool:
    """They may be any code, so they are tried on the first sample."""
    if not (view.local and view.local.steps):
        return False
    fetcher = view.fetcher.without_order()
    first = fetcher.plan.selection.model_copy(update={"positions": (0,), "offset": 0, "step": 0})
    arrays, paired = fetcher.fetch(replicas, first), fetcher.plan.paired
    with Generators(view.local.steps).kept():
        batches = (view.destination.cpu_finisher.finish(_copied(arrays)) for _ in range(TRIES))
        results = (view.local(*(batch[name][0] for name in paired)) for batch in batches)
        expected = _content(next(results))
        return any(_content(each) != expected for each in results)


def _copied(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array.copy() for name, array in arrays.items()}  # a step may work in place


def _content(result: Any) -> Any:
    """Return what a transform gave, in a form that compares by value."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return list(map(_content, result))
    array = np.asarray(result.detach().cpu().double() if is_tensor(result) else result)
    return None if array.dtype == object else (array.shape, array.tobytes())
