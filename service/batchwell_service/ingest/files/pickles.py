"""Reads pickles of arrays and plain containers without running anything that they name.

Not even numpy's constructors run, since they can make an object array over raw bytes. Stand-ins
collect their arguments, and only arrays of numbers are then built.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class _DType:
    """Stands in for numpy's dtype while a pickle is read."""

    def __init__(self, code: Any, *_: Any) -> None:
        self.dtype = np.dtype(str(_text(code)))

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    """Stands in for numpy's array while a pickle is read."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, kind: _DType, shape: Any, order: Any) -> NDArray:
    if kind.dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {kind.dtype}, not of numbers")
    return np.asarray(np.frombuffer(data, kind.dtype).reshape(shape, order=order))


_STAND_INS = {
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _from_buffer(data, kind, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # bytes, in protocol 2
    "collections.OrderedDict": dict,
}


class _Unpickler(pickle.Unpickler):
    """Reads data from a pickle, and runs none of its code."""

    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := _STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")) is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}, and only data is allowed")
        # Wrapped anew, so that a pickle cannot set attributes on what later ones use.
        return lambda *arguments: stand_in(*arguments)  # type: ignore[operator]


def read_pickle(path: Path) -> dict[str, Any]:
    """Return a pickled dict, from Python 2 or 3, with text for its keys."""
    with path.open("rb") as file:
        try:
            fields = _Unpickler(file, encoding="bytes").load()
            return {
                _text(key): value.array if isinstance(value, _Array) else value
                for key, value in fields.items()
            }
        except Exception as error:  # a damaged pickle raises nearly every kind
            raise InvalidInput(f"{path.name} is not a pickle of arrays: {error!s:.200}") from None


def names_in(path: Path | None, key: str) -> list[str]:
    names = read_pickle(path).get(key) if path else None
    return [str(_text(name)) for name in names] if isinstance(names, list) else []
