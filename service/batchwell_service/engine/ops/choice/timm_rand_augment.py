"""timm's RandAugment, which DeiT, Swin and ConvNeXt train with."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.random_numbers import normals
from batchwell_service.engine.ops.arguments import (
    PILLOW_FILTERS,
    Fill,
    MaskFill,
    NotNegative,
    Number,
    Numeric,
    Probability,
    WarpFilter,
    check_per_channel,
    default,
    listed,
    or_random,
)
from batchwell_service.engine.ops.choice.timm_primitives import PRIMITIVES, WARPS, Strength
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import Operation, below
from batchwell_service.engine.ops.shapes import Shapes

_INCREASING = (
    *("AutoContrast", "Equalize", "Invert", "Rotate", "PosterizeIncreasing", "SolarizeIncreasing"),
    *("SolarizeAdd", "ColorIncreasing", "ContrastIncreasing", "BrightnessIncreasing"),
    *("SharpnessIncreasing", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
)
_RESAMPLE = {name: number for number, name in PILLOW_FILTERS.items()}
_LAYER_UNIFORMS = 6


def _known(name: str) -> str:
    if name not in PRIMITIVES:
        raise ValueError(f"use {', '.join(PRIMITIVES)}")
    return name


Name = Annotated[str, AfterValidator(_known)]
Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=32), BeforeValidator(listed)]
Weights = Annotated[tuple[NotNegative, ...], BeforeValidator(listed)]
Magnitude = Annotated[float, Field(ge=0, le=1000), Numeric]
Filters = Annotated[
    tuple[WarpFilter, ...], Field(min_length=1, max_length=8), BeforeValidator(or_random)
]


class TimmRandAugment(Operation):
    """Picks `num_layers` of timm's primitives, and applies each with probability `prob`."""

    example = "9, magnitude_std=0.5, prob=1"

    magnitude: Magnitude = 10.0
    num_layers: Annotated[int, Field(ge=0, le=16), Numeric] = 2
    prob: Probability = 0.5
    magnitude_std: Magnitude | Literal["uniform"] = 0.0
    magnitude_max: Annotated[Magnitude, Field(gt=0)] = 10.0
    primitives: Names = _INCREASING
    choice_weights: Weights | None = None
    interpolation: Filters = default("random")
    fill: Fill = default(128)
    translate_const: Number = 250.0
    translate_pct: Number = 0.45
    mask_fill: MaskFill = 0  # timm's grey is no class

    @model_validator(mode="after")
    def _check_weights(self) -> "TimmRandAugment":
        if (weights := self.choice_weights) is not None and (
            len(weights) != len(self.primitives) or np.count_nonzero(weights) < self.num_layers
        ):
            raise ValueError(
                f"choice_weights={weights}: give one for each primitive, with at least "
                f"num_layers={self.num_layers} above 0"
            )
        return self

    @property
    def num_ops(self) -> int:
        return self.num_layers

    @property
    def varies(self) -> bool:
        return self.prob * self.num_layers > 0

    @property
    def moves(self) -> bool:
        return not WARPS.keys().isdisjoint(self.primitives)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.moves:
            check_per_channel("fill", self.fill, shapes)
        return shapes

    def draw(self, samples: Samples) -> None:
        uniforms = self.uniforms(samples, _LAYER_UNIFORMS * self.num_layers)
        layers = uniforms.reshape(self.num_layers, _LAYER_UNIFORMS, len(samples.rows))
        for picks, layer in zip(self._picks(layers[:, 0]), layers, strict=True):
            _, chance, sign, filters, first, second = layer
            share, applied = self._magnitudes(first, second) / 10, chance < self.prob
            signed = np.where(sign < 0.5, -share, share)
            strength = Strength(share, signed, self.translate_const, self.translate_pct)
            warpings = list(self._warpings(samples.shapes, filters))
            for number in np.unique(picks[applied]):
                function, argument, formula = PRIMITIVES[name := self.primitives[number]]
                chosen = applied & (picks == number)
                given: dict[str, Any] = {argument: formula(strength)} if formula else {}
                for alike, warping in warpings if name in WARPS else [(chosen, {})]:
                    samples.call(function, when=chosen & alike, **given, **warping)

    def _picks(self, layers: NDArray) -> Iterator[NDArray]:
        """Yield each layer's primitives. With weights, a sample gets none of them twice."""
        if self.choice_weights is None:
            yield from below(layers, len(self.primitives))
            return
        weights = np.tile(self.choice_weights, (layers.shape[1], 1))
        for uniforms in layers:
            bounds = weights.cumsum(1)
            picks = (bounds / bounds[:, -1:] <= uniforms[:, None]).sum(1)
            weights[np.arange(len(picks)), picks] = 0
            yield picks

    def _magnitudes(self, first: NDArray, second: NDArray) -> NDArray:
        if self.magnitude_std == "uniform":
            drawn = self.magnitude * first
        else:
            drawn = self.magnitude + self.magnitude_std * normals(first, second)
        return np.asarray(drawn.clip(0, self.magnitude_max))

    def _warpings(self, shapes: Shapes, uniforms: NDArray) -> Iterator[tuple[NDArray, Any]]:
        """Yield the samples that are warped alike, and how. Pillow needs every channel's fill."""
        picks = below(uniforms, len(self.interpolation))
        for channels in np.unique(shapes.channels).tolist():
            fill = (self.fill * channels)[:channels]
            for number, name in enumerate(self.interpolation):
                alike = (picks == number) & (shapes.channels == channels)
                yield alike, {"resample": _RESAMPLE[name], "fillcolor": fill}
