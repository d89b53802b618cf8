"""A job as the arguments of the Triton kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchwell.wire import DTYPES, Array
from batchwell_service.engine import cuda_kernel
from batchwell_service.engine.job import Job

_NOISY_KINDS = {
    "float32": cuda_kernel.NOISY_FLOAT32,
    "float16": cuda_kernel.NOISY_FLOAT16,
    "bfloat16": cuda_kernel.NOISY_BFLOAT16,
}
_BITS = {1: "u1", 2: "i2", 4: "i4"}


def as_bits(array: Array) -> Tensor:
    """The kernel writes integers of the dtype's width, so that one variant serves two dtypes."""
    return torch.from_numpy(array.view(_BITS[array.itemsize]))


class Launch:
    """What all the batches of a recipe share, on the device."""

    def __init__(self, job: Job, device: torch.device) -> None:
        lookup, steps = job.lookup, job.noisy_map
        dtype = "uint8" if job.wire == "pixels" else job.recipe.dtype
        if job.wire == "pixels":
            self.kind = cuda_kernel.PIXELS
        else:
            self.kind = cuda_kernel.LOOKED_UP if lookup else _NOISY_KINDS[dtype]
        looks_up = lookup if job.wire == "values" else None
        values = looks_up.values if looks_up else np.zeros(1, DTYPES[dtype][1])
        units = looks_up.log_det_units if looks_up else np.zeros(1, np.int64)
        self._values = as_bits(values).to(device)
        self._arguments: dict[str, Any] = {
            "values": self._values,
            "log_det_units": torch.from_numpy(units).to(device),
            "log_det_varies": int(bool(lookup and lookup.log_det_varies)),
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
            "base_log_det": 0.0 if lookup else float(steps.log_det),
            "kind": self.kind.value,
        }

    def arguments(self, job: Job, images: Tensor, rows: Tensor, indices: Tensor) -> dict[str, Any]:
        """Return the kernel's arguments, with new tensors `out` and `log_det` among them."""
        # A word of 2^31 or more would be passed as an int64, and compile another variant.
        stream = {
            name: (word + 2**31) % 2**32 - 2**31 for name, word in job.stream._asdict().items()
        }
        return {
            "images": images,
            "rows": rows,
            "indices": indices,
            "out": self._values.new_empty((len(rows), *job.image_shape)),
            "log_det": self._values.new_empty(len(rows), dtype=torch.float32),
            **dict(zip(("channels", "height", "width"), job.image_shape, strict=True)),
            **stream,
            **{name: int(value) for name, value in job.augmentation._asdict().items()},
            **self._arguments,
        }

    def run(self, job: Job, images: Tensor, rows: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Start one batch on the current stream, and return its images and log-dets."""
        arguments = self.arguments(job, images, rows, indices)
        cuda_kernel.write_batch[(len(rows),)](**arguments, **cuda_kernel.OPTIONS)
        return arguments["out"], arguments["log_det"]
