"""Reads timm's RandomErasing as the arguments of the service's TimmErasing."""

import math
from typing import Any


def erasing_arguments(step: Any) -> dict[str, Any]:
    """Go by what the step reads as it runs. `num_splits` does nothing to a single image."""
    low, high = step.log_aspect_ratio
    return {
        "probability": step.probability,
        "min_area": step.min_area,
        "max_area": step.max_area,
        "min_aspect": _aspect(low),
        "max_aspect": None if math.isclose(high, -low) else _aspect(high),
        "mode": "pixel" if step.per_pixel else "rand" if step.rand_color else "const",
        "min_count": step.min_count,
        "max_count": step.max_count,
    }


def _aspect(logarithm: float) -> float:
    """A loader's state holds this number, so it must not depend on a maths library's last bit."""
    return float(f"{math.exp(logarithm):.12g}")
