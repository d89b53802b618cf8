"""From the wire's arrays to a `Batch`, in the trainer's framework and on its device."""

from functools import cached_property
from typing import Any, Protocol

from batchwell.batch import Batch
from batchwell.errors import InvalidInput
from batchwell.expansion import Expansion
from batchwell.feed import Arrays
from batchwell.lookup import Lookup
from batchwell.plan import Plan
from batchwell.tensors import as_tensor, require_torch


class Courier(Protocol):
    """Carries one pass. `prepare` runs on the prefetch thread, and `hand_over` on the trainer's."""

    def prepare(self, arrays: Arrays) -> Any: ...

    def hand_over(self, prepared: Any) -> Batch: ...


class Delivery:
    """Where batches go. It is its own courier, except to a CUDA device."""

    def __init__(self, plan: Plan, framework: str, device: Any = None) -> None:
        if framework not in ("torch", "numpy"):
            raise InvalidInput(f"framework={framework!r}: use 'torch' or 'numpy'")
        if framework == "torch":
            require_torch("framework='torch' (give framework='numpy' to do without)")
        elif device is not None:
            raise InvalidInput(f"device={device!r} needs framework='torch'")
        elif plan.recipe.dtype == "bfloat16":
            raise InvalidInput("dtype='bfloat16' needs framework='torch'")
        self._plan, self.framework = plan, framework
        self._device = None if device is None else _checked_device(device)

    def on_cpu(self) -> "Delivery":
        return Delivery(self._plan, self.framework)

    def courier(self) -> Courier:
        if self._device is None or self._device.type != "cuda":
            return self
        from batchwell.cuda import CudaCourier

        return CudaCourier(self._device, self._lookup)

    def prepare(self, arrays: Arrays) -> Batch:
        if (pixels := arrays.pop("pixels", None)) is not None:
            arrays["images"] = self._expansion.images(pixels)
            arrays["log_det"] = self._expansion.log_det(pixels)
        if self.framework == "numpy":
            return Batch(**arrays)
        return Batch(**{name: as_tensor(array) for name, array in arrays.items()})

    def hand_over(self, prepared: Batch) -> Batch:
        return prepared if self._device is None else prepared.to(self._device)

    @cached_property
    def _lookup(self) -> Lookup | None:
        return Lookup(self._plan.tables, self._plan.recipe.dtype) if self._plan.tables else None

    @cached_property
    def _expansion(self) -> Expansion:
        assert self._lookup, "only a recipe with tables is sent as pixels"
        return Expansion(self._lookup, self._plan.recipe, self._plan.image_shape)


def _checked_device(device: Any) -> Any:
    import torch

    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidInput(f"device={device!r}: {error}") from None
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise InvalidInput(f"device={device!r}: torch sees {torch.cuda.device_count()} GPU(s)")
    return checked
