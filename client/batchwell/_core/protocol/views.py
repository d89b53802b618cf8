"""Several views in one frame: how a request lists them, and what their tensors are called."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import StrictInt, TypeAdapter, ValidationError

from batchwell._core.arrays import Arrays
from batchwell._core.parameters import spell
from batchwell._core.protocol.wire import TensorSpecs
from batchwell.errors import InvalidInput

MAX_VIEWS = 32

_LISTED = TypeAdapter(list[dict[str, Any] | StrictInt])


def spell_views(views: Sequence[Mapping[str, Any]]) -> str:
    """A view that equals an earlier one is given as that one's place."""
    firsts = map(views.index, views)
    listed = [views[first] if first == place else first for place, first in enumerate(firsts)]
    return json.dumps(listed, separators=(",", ":"))


def read_views(text: str) -> list[dict[str, str]]:
    """Return each view's own parameters, as a query string has them."""
    try:
        listed = _LISTED.validate_json(text)
    except ValidationError:
        listed = []
    if not 1 <= len(listed) <= MAX_VIEWS:
        raise InvalidInput(
            f"views={text!r:.80}: give a JSON list of 1 to {MAX_VIEWS} views, such as "
            '[{"size":8},{"flip":true},1]'
        )
    views: list[dict[str, str]] = []
    for each in listed:
        if isinstance(each, dict):
            views.append({name: spell(value) for name, value in each.items()})
        elif 0 <= each < len(views):
            views.append(views[each])
        else:
            raise InvalidInput(f"views has {each!s:.20}: give the place of an earlier view, from 0")
    return views


def specs_in_frame(specs: TensorSpecs, place: int) -> TensorSpecs:
    """The first view's tensors have their usual names, and a later one's end in its place."""
    suffix = f"@{place}" if place else ""
    return tuple((name + suffix, dtype, shape) for name, dtype, shape in specs)


def tensors_of_view(tensors: Arrays, place: int) -> Arrays:
    """Return one view's tensors of a frame, under their usual names."""
    wanted, parted = str(place or ""), ((name.partition("@"), name) for name in tensors)
    return {usual: tensors[name] for (usual, _, suffix), name in parted if suffix == wanted}
