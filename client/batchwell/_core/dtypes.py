"""The dtypes that both safetensors and torch have, by torch's names."""

from typing import Any

import numpy as np

# dtype: (safetensors' name, how numpy holds it). Those that numpy lacks are held as their bits.
DTYPES: dict[str, tuple[str, np.dtype[Any]]] = {
    "bool": ("BOOL", np.dtype("?")),
    **{f"uint{bits}": (f"U{bits}", np.dtype(f"<u{bits // 8}")) for bits in (8, 16, 32, 64)},
    **{f"int{bits}": (f"I{bits}", np.dtype(f"<i{bits // 8}")) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (f"F{bits}", np.dtype(f"<f{bits // 8}")) for bits in (16, 32, 64)},
    "complex64": ("C64", np.dtype("<c8")),
    "bfloat16": ("BF16", np.dtype("<u2")),
    "float8_e4m3fn": ("F8_E4M3", np.dtype("u1")),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", np.dtype("u1")),
    "float8_e5m2": ("F8_E5M2", np.dtype("u1")),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", np.dtype("u1")),
}
_NOT_IN_NUMPY = {name for name, (_, held) in DTYPES.items() if held.name != name}


def numpy_lacks(dtype: str) -> bool:
    return dtype in _NOT_IN_NUMPY
