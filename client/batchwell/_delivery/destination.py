"""Where a trainer wants its batches: in which framework, and on which device."""

from typing import Any, Protocol

from batchwell._core.arrays import Arrays
from batchwell._core.dtypes import numpy_lacks
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Plan, Wire
from batchwell._core.tensors import require_torch
from batchwell._delivery.cpu import CpuFinisher
from batchwell.batch import Batch
from batchwell.errors import InvalidInput


class Finisher(Protocol):
    """Makes batches. `finish` runs on a prefetch thread, and `hand_over` on the trainer's."""

    def finish(self, arrays: Arrays) -> Any: ...

    def hand_over(self, finished: Any) -> Batch: ...


class Destination:
    """A framework, a device and axes, checked against each other and against the recipe."""

    def __init__(
        self,
        plan: Plan,
        wire: Wire,
        framework: str,
        device: Any = None,
        axes: Axes = "NCHW",
        gpu_may_finish: bool = False,
    ) -> None:
        if framework not in ("torch", "numpy"):
            raise InvalidInput(f"framework={framework!r}: use 'torch' or 'numpy'")
        if framework == "torch":
            require_torch("framework='torch' (give framework='numpy' to do without)")
        elif device is not None:
            raise InvalidInput(f"device={device!r} needs framework='torch'")
        elif plan.recipe.dtype == "bfloat16":
            raise InvalidInput("dtype='bfloat16' needs framework='torch'")
        elif lacking := [name for name, kind in plan.columns.items() if numpy_lacks(kind.dtype)]:
            dtype = plan.columns[lacking[0]].dtype
            raise InvalidInput(f"{lacking[0]} is {dtype}, which needs framework='torch'")
        self._plan, self._wire, self.framework, self._axes = plan, wire, framework, axes
        self._device: Any = None if device is None else _checked_device(device)
        self.is_on_a_gpu = self._device is not None and self._device.type == "cuda"
        self.cpu_finisher = CpuFinisher(plan, framework, self._device, axes)
        self._gpu_finishes = wire == "pixels" and gpu_may_finish
        if wire == "pixels":
            self.cpu_finisher.compile()

    def on_cpu(self) -> "Destination":
        return Destination(self._plan, self._wire, self.framework, axes=self._axes)

    def without_images(self) -> "Destination":
        """Return that of the columns that are neither images nor masks."""
        columns = {
            name: x for name, x in self._plan.columns.items() if name not in self._plan.paired
        }
        plan = self._plan.model_copy(update={"columns": columns})
        return Destination(plan, "values", self.framework, self._device)

    def finisher(self, seed: int) -> Finisher:
        """Return a finisher for one pass."""
        if not self.is_on_a_gpu:
            return self.cpu_finisher.with_seed(seed)
        from batchwell._delivery.cuda import CudaFinisher

        return CudaFinisher(
            self._device, self._plan.with_seed(seed), self._axes, self._gpu_finishes
        )


def _checked_device(device: Any) -> Any:
    import torch

    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidInput(f"device={device!r}: {error}") from None
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise InvalidInput(f"device={device!r}: torch sees {torch.cuda.device_count()} GPU(s)")
    return checked
