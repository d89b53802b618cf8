"""Reads timm's RandAugment, a list of ops, as the arguments of the service's TimmRandAugment."""

import math
import random
from typing import Any

from batchwell._planning.transforms.steps import UnknownStep, plain

_MAGNITUDE, _SHIFTS = 8, {"translate_const": 100, "translate_pct": 0.2}
_ENHANCERS = ("Color", "Contrast", "Brightness", "Sharpness")

# Each op's function, and the argument that the service gives it for the magnitude and shifts above.
_PRIMITIVES: dict[str, tuple[str, float | None]] = {
    "AutoContrast": ("auto_contrast", None),
    "Equalize": ("equalize", None),
    "Invert": ("invert", None),
    "Rotate": ("rotate", 24),
    "ShearX": ("shear_x", 0.24),
    "ShearY": ("shear_y", 0.24),
    "TranslateX": ("translate_x_abs", 80),
    "TranslateY": ("translate_y_abs", 80),
    "TranslateXRel": ("translate_x_rel", 0.16),
    "TranslateYRel": ("translate_y_rel", 0.16),
    "Posterize": ("posterize", 3),
    "PosterizeIncreasing": ("posterize", 1),
    "PosterizeOriginal": ("posterize", 7),
    "Solarize": ("solarize", 204),
    "SolarizeIncreasing": ("solarize", 52),
    "SolarizeAdd": ("solarize_add", 88),
    "Desaturate": ("desaturate", 0.9),
    "GaussianBlur": ("gaussian_blur", 1.62),
    **{name: (name.lower(), 1.54) for name in _ENHANCERS},
    **{f"{name}Increasing": (name.lower(), 1.72) for name in _ENHANCERS},
}


def policy_arguments(step: Any, channels: int | None) -> dict[str, Any]:
    settings = list(map(_settings, step.ops))
    if not settings or any(each != settings[0] for each in settings):
        raise UnknownStep("the service takes one or more ops that differ only in their names")
    for op in step.ops:
        if not _is_known(op):
            raise UnknownStep(f"its op {op.name} is not one that the service has")
    arguments, names = settings[0], [op.name for op in step.ops]
    if not {"TranslateX", "TranslateY"} & set(names):
        del arguments["translate_const"]
    fill = arguments["fill"] if isinstance(arguments["fill"], list) else [arguments["fill"]]
    if len(fill) == 1 and channels != 1:
        raise UnknownStep("its img_mean is one level, with which Pillow fills only the red channel")
    arguments["fill"] = fill[0] if len(set(fill)) == 1 else fill
    choosing = {"num_layers": step.num_layers, "choice_weights": step.choice_weights}
    return {**arguments, **choosing, "primitives": names}


def _settings(op: Any) -> dict[str, Any]:
    if op.kwargs.keys() != {"fillcolor", "resample"}:
        raise UnknownStep(f"the service does not take its ops' arguments {sorted(op.kwargs)}")
    return {
        "magnitude": op.magnitude,
        "prob": op.prob,
        "magnitude_std": "uniform" if op.magnitude_std == math.inf else op.magnitude_std,
        "magnitude_max": op.magnitude_max or 10,
        "interpolation": plain(op.kwargs["resample"]),
        "fill": plain(op.kwargs["fillcolor"]),
        "translate_const": op.hparams.get("translate_const"),
        "translate_pct": op.hparams.get("translate_pct", 0.45),
    }


def _is_known(op: Any) -> bool:
    """Another release of timm, or an edited constant, may scale magnitudes in another way."""
    function, expected = _PRIMITIVES.get(op.name, ("", None))
    if op.aug_fn.__name__ != function:
        return False
    if expected is None or op.level_fn is None:
        return expected is op.level_fn
    state = random.getstate()
    try:
        random.seed(1)  # which gives a positive sign
        arguments = op.level_fn(_MAGNITUDE, _SHIFTS)
    finally:
        random.setstate(state)
    return len(arguments) == 1 and math.isclose(arguments[0], expected)
