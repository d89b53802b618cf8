"""The finish stage on the trainer's GPU, which must first give the same batches as its CPU."""

import logging
from functools import cache

import numpy as np
import torch
from torch import Tensor

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.processor import Processor
from batchwell._core.protocol.plan import ErasedValue
from batchwell._core.recipe import Recipe
from batchwell._core.tensors import as_tensor
from batchwell._core.values import probes
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.normals import normals
from batchwell._core.values.tables import LookupTables, as_served
from batchwell._delivery.cpu import finish_pixels

log = logging.getLogger("batchwell")

_DONE_BY_THE_SERVICE = ("size", "ops", "flip", "pad_crop", "translate", "one_hot")


class GpuStage:
    """A recipe on a device. With the device "cpu" it runs in Triton's interpreter."""

    def __init__(self, arguments: FinishArguments, device: torch.device) -> None:
        from batchwell._core.values.cuda.launch import Launch, as_bits

        self._arguments, self._device = arguments, device
        self._launch_at = cache(lambda shape: Launch(arguments.at(shape), device))
        dtype = arguments.recipe.dtype
        self._fills = [  # the bits of a value for each channel, or of those that noise is made of
            as_bits(normals(dtype) if isinstance(each, str) else as_served([each], dtype)).to(
                device
            )
            for each in arguments.erased_values
        ]

    def finish_pixels(self, tensors: dict[str, Tensor], counters: NDArray | None) -> None:
        """Replace `pixels`, and what came with them. `counters` is the host's copy of those."""
        shape = (pixels := tensors.pop("pixels")).shape[1:]
        arguments, launch = self._arguments.at(shape), self._launch_at(shape)
        rows = torch.arange(len(pixels), device=self._device)
        if counters is None:
            parts = [launch.run(arguments, pixels, rows, rows)]
        else:
            indices = tensors.pop("counters")[:, 0]
            parts = [  # cloned, since Triton compiles again for a pointer that is not aligned
                launch.run(run, pixels, rows[part].clone(), _packed(indices[part]))
                for run, part in arguments.runs(counters)
            ]
        bits, log_det = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        if (boxes := tensors.pop("erased", None)) is not None:
            self._erase(boxes, bits)
        tensors.update(images=bits.view(getattr(torch, arguments.recipe.dtype)), log_det=log_det)

    def _erase(self, boxes: Tensor, bits: Tensor) -> None:
        from batchwell._core.values.cuda.erasing import write_noise

        values = self._arguments.erased_values
        for some, value, fill in zip(boxes.unbind(1), values, self._fills, strict=True):
            if isinstance(value, str):
                per_pixel = int(value == "pixel")
                write_noise[(len(bits),)](bits, _packed(some), fill, *bits.shape[1:], per_pixel)
            else:
                torch.where(_inside(some[:, :4], bits), fill.view(-1, 1, 1), bits, out=bits)


@cache
def passes_probes(
    device: torch.device, noisy: bool, dtype: str, erases_with_noise: bool = False
) -> bool:
    """Compare the device with the CPU, on the kernels that such recipes use."""
    try:
        for recipe in dict.fromkeys(_resolved(each, dtype) for each in probes.probe_recipes()):
            if recipe.noisy == noisy:
                _compare(device, recipe, ["pixel", "channel"] if erases_with_noise else [])
    except Exception as error:  # a missing Triton or compiler raises nearly every kind
        reason = str(error).strip()[-500:] or repr(error)
        log.warning("%s cannot finish batches, so the CPU does: %s", device, reason)
        return False
    return True


def _resolved(recipe: Recipe, dtype: str) -> Recipe:
    """Leave out what the service does, and give literal statistics."""
    if recipe.normalize != "none":
        recipe = recipe.override(mean=(0.4, 0.5, 0.6), std=(0.3, 0.25, 0.2))
    return recipe.override(dtype=dtype, **dict.fromkeys(_DONE_BY_THE_SERVICE))


def _compare(device: torch.device, recipe: Recipe, erased: list[ErasedValue]) -> None:
    levels = probes.probe_levels()
    tables = None if recipe.noisy else LookupTables.of(Processor(recipe), 3)
    key, shape = EpochKey.of(probes.SEED, 0, "train"), (3, levels.shape[2], levels.shape[3])
    arguments = FinishArguments(recipe, shape, "values", False, key, tables, erased)
    arrays: Arrays = {"pixels": levels}
    if erased:
        arrays["erased"] = probes.probe_boxes()
    if recipe.noisy:
        arrays["counters"] = np.array([(index, probes.EPOCH) for index in range(len(levels))])
    tensors = {name: as_tensor(array).to(device) for name, array in arrays.items()}
    GpuStage(arguments, device).finish_pixels(tensors, arrays.get("counters"))
    finish_pixels(arguments, arrays)
    for name, array in arrays.items():
        if not probes.agree(tensors[name].cpu(), as_tensor(array), recipe.noisy):
            raise ArithmeticError(f"it disagrees with the CPU on {name} of {recipe.changed()}")


def _packed(column: Tensor) -> Tensor:
    return column.clone(memory_format=torch.contiguous_format)


def _inside(boxes: Tensor, images: Tensor) -> Tensor:
    """Return a (B,1,H,W) mask of each image's box."""
    top, left, height, width = boxes.T[..., None, None, None]
    ys = torch.arange(images.shape[2], device=images.device)[:, None]
    xs = torch.arange(images.shape[3], device=images.device)
    mask: Tensor = ((ys >= top) & (ys < top + height)) & ((xs >= left) & (xs < left + width))
    return mask
