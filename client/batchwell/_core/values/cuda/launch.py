"""A recipe as the arguments of the Triton kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchwell._core.arrays import NDArray
from batchwell._core.dtypes import DTYPES
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.cuda import kernel

_NOISY_KINDS = {
    "float32": kernel.NOISY_FLOAT32,
    "float16": kernel.NOISY_FLOAT16,
    "bfloat16": kernel.NOISY_BFLOAT16,
}
_BITS = {1: "u1", 2: "i2", 4: "i4"}


def as_bits(array: NDArray) -> Tensor:
    """The kernel writes integers of the dtype's width, so that one variant serves two dtypes."""
    return torch.from_numpy(array.view(_BITS[array.itemsize]))


class Launch:
    """What all the batches of a recipe share, on the device."""

    def __init__(self, finish: FinishArguments, device: torch.device) -> None:
        tables, steps = finish.tables, finish.noisy_steps
        dtype = "uint8" if finish.wire == "pixels" else finish.recipe.dtype
        if finish.wire == "pixels":
            self.kind = kernel.PIXELS
        else:
            self.kind = kernel.LOOKED_UP if tables else _NOISY_KINDS[dtype]
        used = tables if finish.wire == "values" else None
        values = used.values if used else np.zeros(1, DTYPES[dtype][1])
        units = used.log_det_units if used else np.zeros(1, np.int64)
        self._values = as_bits(values).to(device)
        self._arguments: dict[str, Any] = {
            "values": self._values,
            "log_det_units": torch.from_numpy(units).to(device),
            "log_det_varies": int(bool(tables and tables.log_det_varies)),
            "dropped_bits": steps.dropped_bits,
            "uniform": int(steps.uniform),
            "divisor": float(steps.divisor),
            "gaussian": float(steps.gaussian),
            "logit_sign": float(steps.logit_sign),
            "offset": float(steps.offset),
            "span": float(steps.width),
            "normalize": int(steps.normalize),
            "mean": torch.from_numpy(steps.mean).to(device),
            "std": torch.from_numpy(steps.std).to(device),
            "base_log_det": 0.0 if tables else float(steps.log_det),
            "kind": self.kind.value,
        }

    def arguments(
        self, finish: FinishArguments, images: Tensor, rows: Tensor, indices: Tensor
    ) -> dict[str, Any]:
        """Return the kernel's arguments, with new tensors `out` and `log_det` among them."""
        # A word of 2^31 or more would be passed as an int64, and compile another variant.
        inverse, bits = kernel.inverse_of(finish.image_shape[2])
        unsigned = {**finish.key._asdict(), "width_inverse": inverse, "width_bits": bits}
        words = {name: (word + 2**31) % 2**32 - 2**31 for name, word in unsigned.items()}
        return {
            "images": images,
            "rows": rows,
            "indices": indices,
            "out": self._values.new_empty((len(rows), *finish.image_shape)),
            "log_det": self._values.new_empty(len(rows), dtype=torch.float32),
            **dict(zip(("channels", "height", "width"), finish.image_shape, strict=True)),
            **words,
            **{name: int(value) for name, value in finish.flip_and_shift._asdict().items()},
            **self._arguments,
        }

    def run(
        self, finish: FinishArguments, images: Tensor, rows: Tensor, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Start one batch on the current stream, and return its images and log-dets."""
        arguments = self.arguments(finish, images, rows, indices)
        kernel.write_batch[(len(rows),)](**arguments, **kernel.OPTIONS)
        return arguments["out"], arguments["log_det"]
