"""From the wire's arrays to a `Batch`, in the trainer's framework and on its device."""

from typing import Any

from batchwell.batch import Batch
from batchwell.errors import InvalidInput
from batchwell.feed import Arrays, Feed
from batchwell.tensors import as_tensor, require_torch


class Delivery:
    """`prepare` runs on the prefetch thread, and `hand_over` on the trainer's."""

    def __init__(self, feed: Feed, framework: str, device: Any) -> None:
        if framework not in ("torch", "numpy"):
            raise InvalidInput(f"framework={framework!r}: use 'torch' or 'numpy'")
        if framework == "torch":
            require_torch("framework='torch' (give framework='numpy' to do without)")
        elif device is not None:
            raise InvalidInput(f"device={device!r} needs framework='torch'")
        elif feed.plan.recipe.dtype == "bfloat16":
            raise InvalidInput("dtype='bfloat16' needs framework='torch'")
        self._framework = framework
        self._device = None if device is None else _checked_device(device)

    def prepare(self, arrays: Arrays) -> Batch:
        if self._framework == "numpy":
            return Batch(**arrays)
        return Batch(**{name: as_tensor(array) for name, array in arrays.items()})

    def hand_over(self, batch: Batch) -> Batch:
        return batch if self._device is None else batch.to(self._device)


def _checked_device(device: Any) -> Any:
    import torch

    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidInput(f"device={device!r}: {error}") from None
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise InvalidInput(f"device={device!r}: torch sees {torch.cuda.device_count()} GPU(s)")
    return checked
