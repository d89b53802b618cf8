"""What torchvision v2 makes of a mask, and a transform as its segmentation reference has it."""

from contextlib import nullcontext
from inspect import signature
from unittest import mock

import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

GEOMETRY = "resize resized_crop crop center_crop pad hflip vflip affine rotate".split()  # noqa: SIM905


def _unfused(points, matrix):
    first, second, third = (points[..., None] * matrix[:, None]).unbind(2)
    return first + second + third


# Whether the BLAS fuses each product into its sum depends on the CPU.
_TRIED = torch.linspace(-9, 9, 9000).view(1, -1, 3), torch.linspace(0.1, 0.9, 6).view(1, 2, 3).mT
_FUSES = not torch.equal(torch.bmm(*_TRIED), _unfused(*_TRIED))
_RESIZES_MASKS_EXACTLY = "interpolation" in signature(functional.resize_mask).parameters


def on_a_mask(ids, calls, **overrides):
    """Run the calls that move pixels. `overrides` replace the arguments of those that have them."""
    mask = tv_tensors.Mask(torch.as_tensor(ids.astype("int64")))
    for name, arguments in calls:
        arguments = {key: overrides.get(key, value) for key, value in arguments.items()}
        exact = arguments.get("interpolation") == "nearest-exact"
        if "interpolation" in arguments:
            arguments["interpolation"] = InterpolationMode("nearest-exact" if exact else "bilinear")
        if name == "resize" and not _RESIZES_MASKS_EXACTLY and exact:
            mask = tv_tensors.Mask(functional.resize_image(mask[None].int(), **arguments)[0].long())
        elif name in GEOMETRY:
            with mock.patch.object(torch.Tensor, "bmm", _unfused) if _FUSES else nullcontext():
                mask = getattr(functional, name)(mask, **arguments)
    return mask.as_subclass(torch.Tensor)


class PadIfSmaller(v2.Transform):
    def __init__(self, size, fill):
        super().__init__()
        self.size, self.fill = size, fill

    def make_params(self, flat_inputs):
        height, width = v2.query_size(flat_inputs)
        return {"padding": [0, 0, max(self.size - width, 0), max(self.size - height, 0)]}

    def transform(self, given, params):
        return functional.pad(given, params["padding"], self.fill.get(type(given), 0))


def like_the_reference(base, crop, backend):
    as_tensor = {"pil": [], "tensor": [v2.PILToTensor()], "tv_tensor": [v2.ToImage()]}[backend]
    of_image = tv_tensors.Image if backend == "tv_tensor" else torch.Tensor
    return v2.Compose(
        [
            *as_tensor,
            v2.RandomResize(base // 2, 2 * base),
            v2.RandomHorizontalFlip(),
            PadIfSmaller(crop, {tv_tensors.Mask: 255}),
            v2.RandomCrop(crop),
            *([] if as_tensor else [v2.PILToTensor()]),
            v2.ToDtype(
                {of_image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, True
            ),
            v2.Normalize([0.5] * 3, [0.25] * 3),
            v2.ToPureTensor(),
        ]
    )
