"""Posted lists. They are only cached, so any replica can be sent them."""

import hashlib
from typing import NamedTuple

import numpy as np
import safetensors

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.lists import LIST_DTYPES, check_length
from batchwell.errors import InvalidInput, ListNeeded
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.select.weights import running_sum

_TAGS = {"indices": "I64", "weights": "F64", "order": "I64"}


class SampleList(NamedTuple):
    """A checked list. Weights are held as their running sum."""

    hash: str
    entries: NDArray
    largest: float


Lists = dict[str, SampleList]  # by name: indices, weights, order


def read_lists(body: bytes, cache: ByteCache) -> Lists:
    try:
        tensors = dict(safetensors.deserialize(body))
    except safetensors.SafetensorError as error:
        raise InvalidInput(f"the body is not a safetensors document: {error!s:.200}") from None
    if not tensors or tensors.keys() - _TAGS.keys():
        raise InvalidInput(f"the body has {sorted(tensors)!s:.200}: give indices, weights or order")
    lists = {}
    for name, tensor in tensors.items():
        if tensor["dtype"] != _TAGS[name] or len(tensor["shape"]) != 1 or not tensor["shape"][0]:
            raise InvalidInput(
                f"{name} is {tensor['dtype']} {tensor['shape']!s:.80}: give a flat list of "
                f"{LIST_DTYPES[name].name}, not empty"
            )
        check_length(name, tensor["shape"][0])
        digest = hashlib.sha256(tensor["data"]).hexdigest()
        entries = _checked(name, np.frombuffer(tensor["data"], LIST_DTYPES[name]))
        lists[name] = checked = SampleList(digest, entries, entries.max())
        if name != "order":  # which is used once
            cache.get_if_room((name, digest), entries.nbytes, lambda: checked)  # noqa: B023
    return lists


def find_list(name: str, digest: str, posted: Lists, cache: ByteCache) -> SampleList:
    found: SampleList | None = posted.get(name) or cache.peek((name, digest))
    if found is None:
        raise ListNeeded(
            f"this replica does not hold that list of {name}: POST it with the request"
        )
    if found.hash != digest:
        raise InvalidInput(f"{name}_hash is not the SHA-256 of the posted {name}: leave it out")
    return found


def _checked(name: str, entries: NDArray) -> NDArray:
    if not (good := (entries >= 0) & (entries < np.inf)).all():
        at = int(good.argmin())
        raise InvalidInput(f"{name}[{at}] is {entries[at]}: give finite numbers, none negative")
    if name != "weights":
        return entries
    if not entries.any():
        raise InvalidInput("weights are all zero: give at least one sample a positive weight")
    return running_sum(entries)
