"""Reads an upload of model samples: a .npy file, or a safetensors document."""

import io
import math
import tokenize

import numpy as np
import safetensors
import torch
from torch import Tensor

from batchwell._core.protocol.axes import Axes
from batchwell.errors import InvalidInput, TooLarge

_TORCH_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U64": torch.uint64,
    "U32": torch.uint32,
    "U16": torch.uint16,
    "U8": torch.uint8,
}


def read_samples(body: bytes, max_side: int, axes: Axes = "NCHW") -> Tensor:
    """Return the (B,C,H,W) samples of a .npy file or a safetensors document."""
    samples = (_read_npy if body.startswith(b"\x93NUMPY") else _read_safetensors)(body, axes)
    if axes == "NHWC":
        samples = samples.movedim(-1, -3)
    if max(samples.shape[-2:]) > max_side:
        height, width = samples.shape[-2:]
        raise TooLarge(f"the samples are {height}x{width}, past the limit of {max_side} px a side")
    return samples if samples.ndim == 4 else samples[None]


def _check_shape(shape: tuple[int, ...], axes: Axes) -> None:
    channel_axis, sides = (-1, "H,W,C") if axes == "NHWC" else (-3, "C,H,W")
    if len(shape) not in (3, 4) or min(shape) < 1 or shape[channel_axis] not in (1, 3):
        last = axes == "NCHW" and len(shape) in (3, 4) and shape[-1:] in ((1,), (3,))
        hint = "; move the channels first, or give axes=NHWC" if last else ""
        raise InvalidInput(
            f"the samples have the shape {shape!s:.80}: give (B,{sides}) or ({sides}), not empty, "
            f"with 1 or 3 channels{hint}"
        )


def _read_npy(body: bytes, axes: Axes) -> Tensor:
    file, npy = io.BytesIO(body), np.lib.format
    try:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        _check_shape(shape, axes)
        if dtype.kind not in "fiu" or dtype.itemsize > 8:
            raise ValueError(f"it holds {dtype!s:.80}, not floats or integers")
        # numpy would allocate what the header claims before it noticed.
        if (claimed := math.prod(shape) * dtype.itemsize) != len(body) - file.tell():
            raise ValueError(f"it has {len(body) - file.tell()} of {claimed} bytes of data")
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
    except InvalidInput:
        raise
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise InvalidInput(f"the body is not a usable .npy file: {error!s:.200}") from None
    return torch.from_numpy(array.astype(dtype.newbyteorder("="), copy=False))


def _read_safetensors(body: bytes, axes: Axes) -> Tensor:
    try:
        tensors = dict(safetensors.deserialize(body))
    except safetensors.SafetensorError as error:
        raise InvalidInput(
            f"the body is neither a .npy file nor a safetensors document ({error!s:.200}): "
            "send the file's bytes as they are, and not as a form"
        ) from None
    if "images" not in tensors:
        raise InvalidInput(f"the body has the tensors {sorted(tensors)!s:.200}: name one 'images'")
    images = tensors["images"]
    _check_shape(tuple(images["shape"]), axes)
    if images["dtype"] not in _TORCH_DTYPES:
        raise InvalidInput(f"images is {images['dtype']}: use one of {', '.join(_TORCH_DTYPES)}")
    flat = torch.frombuffer(images["data"], dtype=_TORCH_DTYPES[images["dtype"]])
    return flat.view(images["shape"])
