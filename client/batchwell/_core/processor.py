"""A recipe's value steps in plain torch: the definition that the kernels follow, and the inverse.

    level k --bits--> q --dequantize, gaussian--> x --logit or low/high, normalize--> y

`log_det` is log|dy/dx| summed over an image.

The inverse gives x, and from that q, which is clipped to 0..L-1. With `dequantize=none`, q is
round(x(L-1)) and the level is round(255q/(L-1)). With `edge`, q is floor(xL + 2^-10), and with
`uniform` floor(xL). For both, the level is `q << (8-bits)`.
"""

import math

import torch
from torch import Tensor

from batchwell._core.recipe import Recipe, levels_per_bin
from batchwell.errors import InvalidInput

_NOISE_LEVELS = 2**16  # 8 + 16 bits fill a float32, so q + u never rounds into the next bin
_EDGE_SLACK = 2**-10  # q/L lies on its bin's edge, and rounding may have pushed it just below


class Processor(torch.nn.Module):
    """Maps images of shape (..., C, H, W) to model inputs and back, on the device they are on.

    It has no buffers: `model.half()` cannot round its constants, and checkpoints stay as they are.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        if recipe.normalize != "none":
            raise InvalidInput(
                f"normalize={recipe.normalize} depends on a dataset: give mean and std, "
                "or use client.processor(name, ...)"
            )
        self.recipe = recipe
        self._tables: dict[torch.device, tuple[Tensor, Tensor]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_tables": {}}  # map_location would move them from under their keys

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.recipe.changed().items())

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        return self.preprocess(x, generator)

    def values_only(self) -> "ValuesOnly":
        """Return a module that leaves out `log_det`, to go before a network in a `Sequential`."""
        return ValuesOnly(self)

    def preprocess(
        self, x: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return `(y, log_det)` for uint8 levels, or for floats in [0,1]."""
        self._check_shape(x)
        if x.dtype != torch.uint8 and not x.is_floating_point():
            raise InvalidInput(f"images are {x.dtype}: give uint8 levels, or floats in [0,1]")
        if x.is_floating_point() and (self.recipe.bits < 8 or self.recipe.dtype == "uint8"):
            x = (_widened(x) * 255).round().clamp(0, 255).to(torch.uint8)

        if x.dtype == torch.uint8 and not self.recipe.noisy:
            y, log_slope = self._look_up(x)
        else:
            y, log_slope = self.stretch(self._to_unit(x, generator))
        if self.recipe.dtype != "float32":
            y = y.to(getattr(torch, self.recipe.dtype))
        return y, log_slope.sum(dim=(-3, -2, -1))

    def stretch(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return y and log|dy/dx| for each element of x, which already holds its noise."""
        recipe = self.recipe
        if (a := recipe.logit) is not None:
            if recipe.gaussian:
                x = x.clamp(0, 1)
            # 1-p is computed from 1-x, which is exact, so that it keeps its precision near p = 1.
            # Past a = 1/2 the same two numbers are sums of positive terms the other way round.
            margin, width = min(a, 1 - a), abs(1 - 2 * a)
            log_p, log_q = (margin + width * x).log(), (margin + width * (1 - x)).log()
            y = log_p - log_q if a < 0.5 else log_q - log_p
            log_slope = math.log(width) - log_p - log_q
        else:
            y = recipe.low + (recipe.high - recipe.low) * x
            log_slope = torch.full_like(x, math.log(recipe.high - recipe.low))
        if recipe.mean and recipe.std:
            std = _per_channel(recipe.std, y)
            y, log_slope = (y - _per_channel(recipe.mean, y)) / std, log_slope - std.log()
        return y, log_slope

    def tables(self, channels: int) -> tuple[Tensor, Tensor]:
        """Return the value and the log-det of each level, both (C,256), for a noiseless recipe."""
        if self.recipe.noisy:
            raise InvalidInput("a recipe with noise has no tables")
        levels = torch.arange(256, dtype=torch.uint8, device="cpu").expand(channels, 1, 256)
        if self.recipe.dtype == "uint8":
            dropped = 8 - self.recipe.bits
            return (levels >> dropped << dropped)[:, 0], torch.zeros(channels, 256, device="cpu")
        x = self._to_unit(levels, None)
        # Logarithms differ in their last bit between machines, so they are taken in float64.
        precise_y, log_slope = self.stretch(x.double())
        y = precise_y.float() if self.recipe.logit else self.stretch(x)[0]
        return y[:, 0].to(getattr(torch, self.recipe.dtype)), log_slope[:, 0].float()

    def postprocess(self, y: Tensor, clamp: bool = True) -> Tensor:
        """Return the x in [0,1] that gives y. uint8 always means finished levels."""
        self._check_shape(y)
        recipe = self.recipe
        if y.dtype == torch.uint8 or recipe.dtype == "uint8":
            x = _divide(_widened(y), 255)
        else:
            y = _widened(y)
            if recipe.mean and recipe.std:
                y = y * _per_channel(recipe.std, y) + _per_channel(recipe.mean, y)
            if recipe.logit is not None:
                # (sigmoid(y) - a) / (1-2a), in the form that does not cancel near y = 0.
                x = 0.5 + torch.tanh(y / 2) / (2 - 4 * recipe.logit)
            else:
                x = _divide(y - recipe.low, recipe.high - recipe.low)
        return x.clamp(0, 1) if clamp else x

    def quantize(self, x: Tensor) -> Tensor:
        """Return the bin q of each x as a float, not yet clipped to 0..L-1."""
        bins = 1 << self.recipe.bits
        if self.recipe.dtype == "uint8":
            return ((x * 255).round() * (bins / 256)).floor()
        if self.recipe.dequantize == "none":
            return (x * (bins - 1)).round()
        return (x * bins + (_EDGE_SLACK if self.recipe.dequantize == "edge" else 0)).floor()

    def to_uint8(self, y: Tensor) -> Tensor:
        """Return the levels that y stands for. NaN becomes level 0."""
        if y.dtype == torch.uint8:
            return y
        bins = 1 << self.recipe.bits
        q = self.quantize(self.postprocess(y.detach(), clamp=False))
        q = q.nan_to_num(nan=0).clamp(0, bins - 1)
        return (q * levels_per_bin(self.recipe)).round().to(torch.uint8)

    def _to_unit(self, images: Tensor, generator: torch.Generator | None) -> Tensor:
        recipe, bins = self.recipe, 2**self.recipe.bits
        if images.dtype == torch.uint8:
            q = (images >> (8 - recipe.bits)).float()
            x = _divide(q, bins - 1) if recipe.dequantize == "none" else q / bins
        else:
            x = _widened(images)
            x = x if recipe.dequantize == "none" else x * 255 / bins
        source = generator.device if generator else x.device
        if recipe.dequantize == "uniform":
            u = torch.randint(_NOISE_LEVELS, x.shape, generator=generator, device=source)
            x = x + u.to(x) / (_NOISE_LEVELS * bins)
        if recipe.gaussian:
            x = x + recipe.gaussian * torch.randn(x.shape, generator=generator, device=source).to(x)
        return x

    def _look_up(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        if levels.device not in self._tables:
            values, log_slopes = self.tables(len(self.recipe.mean or [0]))
            self._tables[levels.device] = values.to(levels.device), log_slopes.to(levels.device)
        values, log_slopes = self._tables[levels.device]
        channel = torch.arange(len(values), device=levels.device).view(-1, 1, 1)
        index = levels.int()
        return values[channel, index], log_slopes[channel, index]

    def _check_shape(self, images: Tensor) -> None:
        channels = len(self.recipe.mean or [0])
        if images.ndim < 3 or channels not in (1, images.shape[-3]):
            wanted = channels if channels > 1 else "C"
            raise InvalidInput(
                f"images have the shape {tuple(images.shape)}: give (B,{wanted},H,W)"
            )


class ValuesOnly(torch.nn.Module):
    """A processor whose output is just the values."""

    def __init__(self, processor: Processor) -> None:
        super().__init__()
        self.processor = processor

    def forward(self, x: Tensor) -> Tensor:
        return self.processor.preprocess(x)[0]


Processor.__module__ = ValuesOnly.__module__ = "batchwell.processor"  # pickles hold it


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _per_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    # `new_tensor` would copy from the host, and so wait for all the work on a GPU's stream.
    return torch.stack([like.new_full((1, 1), value) for value in values])


def _divide(tensor: Tensor, by: float) -> Tensor:
    # CUDA divides by a Python number by multiplying with its reciprocal, which is off in the
    # last bit for 126 of the 256 levels. Division by a tensor is exact on every device.
    return tensor / tensor.new_full((), by)
