"""What kind of column a Python value makes, and its row there."""

import io
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.dtypes import DTYPES, numpy_lacks
from batchwell._core.protocol.writes import ColumnSpec
from batchwell._core.schema import IMAGE, LABEL, MAX_ROW_BYTES, MAX_TEXT_BYTES, SEGMENTATION
from batchwell._core.tensors import is_tensor
from batchwell.errors import InvalidInput, TooLarge

KINDS = "image", "mask", "class", "array", "text"
_NUMPY_NAMES = {each[1]: name for name, each in DTYPES.items() if not numpy_lacks(name)}
WITHOUT_THE_TRANSFORM = (
    "Give the dataset without its transform (transform=None), and give that to the loader, which "
    "applies it anew in each epoch"
)


def _is_a(value: Any, module: str, name: str) -> bool:
    """Nothing is imported for this. A value's own module has been."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_file(value: Any) -> bool:
    """Hugging Face gives an image that it has not decoded as such a dict."""
    is_record = isinstance(value, dict) and value.keys() == {"bytes", "path"}
    return is_record or isinstance(value, bytes | bytearray | os.PathLike)


def kind_of(column: str, value: Any) -> str:
    if _is_a(value, "torchvision.tv_tensors", "Mask"):
        return "mask"
    if _is_a(value, "PIL.Image", "Image") or _is_file(value):
        return "mask" if column == SEGMENTATION else "image"
    if column == IMAGE or _is_a(value, "torchvision.tv_tensors", "Image"):
        return "image"
    if isinstance(value[0] if isinstance(value, list | tuple) and value else value, str):
        return "text"
    if column == SEGMENTATION and as_array(value)[0].ndim > 1:
        return "mask"
    if column == LABEL and (array := as_array(value)[0]).ndim == 0 and array.dtype.kind in "iu":
        return "class"
    return "array"


def as_row(kind: str, value: Any) -> tuple[Any, str]:
    """Return a row that shares no memory with the value, and if it is an array, its dtype."""
    if kind == "array":
        return as_array(value)
    convert = {"image": _image, "mask": _mask, "class": _class_id, "text": _texts}[kind]
    return convert(value), ""


def spec_of(kind: str, row: Any, dtype: str, **flags: bool) -> ColumnSpec:
    shape = row.shape if kind == "array" else ()
    if flags.get("variants") and kind == "array" and not shape:
        raise InvalidInput("it is one number, and variants need an axis of their own")
    return ColumnSpec(kind=kind, dtype=dtype, shape=shape, **flags)  # type: ignore[arg-type]


def row_bytes(row: Any) -> int:
    if isinstance(row, list):
        return sum(map(len, row)) + 256 * len(row)  # so that a part holds few enough strings
    return len(row) if isinstance(row, bytes) else int(row.nbytes)


def as_array(value: Any) -> tuple[NDArray, str]:
    """Return a copy of some numbers' bits, and their dtype by torch's name."""
    if type(value) is np.ndarray and value.size and (name := _NUMPY_NAMES.get(value.dtype)):
        _check_size(value.nbytes)
        return value.copy(), name  # the usual case, in a fifth of the time
    dtype = ""
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        value = _stacked(value)
    if is_tensor(value):
        _check_size(value.numel() * value.element_size())
        if numpy_lacks(dtype := str(value.dtype).removeprefix("torch.")):
            value = value.detach().view(getattr(sys.modules["torch"], DTYPES[dtype][1].name))
        if dtype in DTYPES:
            value = value.numpy(force=True)
    else:
        try:
            value = np.asarray(value)
        except ValueError:
            raise InvalidInput("its lists have several lengths: pad them to one") from None
        _check_size(value.nbytes)
        if numpy_lacks(dtype := value.dtype.name):  # JAX has such dtypes
            value = value.view(DTYPES[dtype][1])
    if dtype not in DTYPES:
        given = type(value.flat[0]).__name__ if dtype == "object" and value.size else dtype
        raise InvalidInput(f"it is {given}: give an image, text, or numbers of a usual dtype")
    if not value.size:
        raise InvalidInput("it is empty: give each sample a value")
    return np.array(value, DTYPES[dtype][1], order="C"), dtype


def _stacked(tensors: Any) -> Any:
    if len({(getattr(each, "shape", None), getattr(each, "dtype", None)) for each in tensors}) > 1:
        raise InvalidInput("its tensors have several shapes or dtypes: make them alike")
    return sys.modules["torch"].stack(list(tensors))


def _check_size(nbytes: int) -> None:
    if nbytes > MAX_ROW_BYTES:
        raise TooLarge(f"it has {nbytes:,} bytes, past the limit of 64 MiB: make it smaller")


def _texts(value: Any) -> list[str]:
    texts = list(value) if isinstance(value, list | tuple) else [value]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise InvalidInput(f"it is {value!r:.60}: give a string, or a list of one or more")
    try:
        if max(len(text[: MAX_TEXT_BYTES + 1].encode()) for text in texts) > MAX_TEXT_BYTES:
            raise TooLarge("it is past the limit of 1 MiB for a text: shorten it")
    except UnicodeEncodeError:
        raise InvalidInput("it has half of a surrogate pair, which UTF-8 cannot hold") from None
    return texts


def _class_id(value: Any) -> NDArray:
    if type(value) is int and -1 <= value < 1 << 62:
        return np.array(value, np.int64)
    number, dtype = as_array(value)
    if number.ndim or "int" not in dtype or not -1 <= int(number) < 1 << 62:
        raise InvalidInput(f"it is {value!r:.60}: give a class id from 0, or -1 for none")
    return number.astype(np.int64)


def _file_bytes(value: Any) -> bytes:
    if isinstance(value, dict):
        value = value["bytes"] or value["path"]
    try:
        return bytes(value) if isinstance(value, bytes | bytearray) else Path(value).read_bytes()
    except (OSError, TypeError) as error:
        raise InvalidInput(f"its file cannot be read ({error!s:.200})") from None


def _image(value: Any) -> NDArray | bytes:
    if _is_file(value) or isinstance(value, str):
        return _file_bytes(value)
    if _is_a(value, "PIL.Image", "Image"):
        return _picture(value)
    channels_first = is_tensor(value)
    levels = value.numpy(force=True) if is_tensor(value) and value.element_size() == 1 else value
    if is_tensor(levels) or (levels := np.asarray(levels)).dtype != np.uint8:
        if "float" in str(levels.dtype):
            raise InvalidInput(f"it is {levels.dtype}, not uint8 levels. {WITHOUT_THE_TRANSFORM}")
        raise InvalidInput(f"it is {levels.dtype}: give a PIL image, a path, or uint8 levels")
    levels = levels[None] if levels.ndim == 2 else levels
    could_be_first, could_be_last = (n in (1, 3) for n in (*levels.shape, 0, 0, 0)[:3:2])
    if levels.ndim != 3 or not levels.size or not (could_be_first or could_be_last):
        raise InvalidInput(f"it has the shape {levels.shape}: give 1 or 3 channels, first or last")
    is_first = could_be_first and (channels_first or not could_be_last or np.ndim(value) == 2)
    return np.array(levels if is_first else levels.transpose(2, 0, 1), order="C")


def _picture(image: Any) -> NDArray | bytes:
    """The service has the rules for transparency and depth, so those go to it as a file."""
    if image.mode in ("F", "I"):
        raise InvalidInput(f"it has Pillow's mode {image.mode}: convert it to L, or to an array")
    if image.has_transparency_data or image.mode.startswith("I;16"):
        bare = image.convert("RGBA") if image.has_transparency_data else image.copy()
        bare.info = {}  # its orientation is that of its pixels
        bare.save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()
    levels = np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    return np.array(np.atleast_3d(levels).transpose(2, 0, 1), order="C")


def _mask(value: Any) -> NDArray:
    if _is_file(value) or isinstance(value, str):
        from PIL import Image

        try:
            (value := Image.open(io.BytesIO(_file_bytes(value)))).load()
        except (OSError, Image.DecompressionBombError) as error:
            raise InvalidInput(f"its file is no mask ({error!s:.200})") from None
        if value.format in ("JPEG", "MPO"):
            raise InvalidInput("it is a JPEG, whose ids are not exact: save masks as PNG")
    ids = np.asarray(value.numpy(force=True) if is_tensor(value) else value)
    ids = ids[0] if ids.ndim == 3 and len(ids) == 1 else ids
    is_ids = ids.ndim == 2 and ids.size and ids.dtype.kind in "biu"
    if not (is_ids and ids.min() >= 0 and ids.max() < 1 << 16):
        raise InvalidInput(
            f"it is {ids.dtype} {ids.shape}: a mask has a height and a width, and whole numbers "
            "from 0 to 65,535. Convert it, or give it another name"
        )
    return ids.astype(np.uint16)


def differ(spec: ColumnSpec, ours: Any, theirs: Any) -> bool:
    """Whether two rows differ by more than a model's rounding from one run to the next."""
    ours, theirs = (np.asarray(x) if isinstance(x, np.generic) else x for x in (ours, theirs))
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        return type(ours) is not type(theirs) or bool(ours != theirs)
    if ours.shape != theirs.shape or not (tolerance := _TOLERANCES.get(spec.dtype)):
        return not np.array_equal(ours, theirs)
    ours, theirs = (as_floats(each, spec.dtype).reshape(-1) for each in (ours, theirs))
    return bool(np.linalg.norm(ours - theirs) > tolerance * np.linalg.norm(theirs))


# Relative to a row's norm: four times the dtype's epsilon, and no less than TF32's.
_TOLERANCES = {
    "float64": 1e-3,
    "float32": 1e-3,
    "complex64": 1e-3,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}


def as_floats(bits: NDArray, dtype: str) -> NDArray:
    if dtype == "bfloat16":
        bits = (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.astype(np.result_type(bits, np.float64))


def is_finite(row: NDArray, dtype: str) -> bool:
    if dtype.startswith("float8"):
        if dtype.endswith("fnuz"):
            return not (row == 0x80).any()
        return not ((row & 0x7F) >= (0x7C if dtype == "float8_e5m2" else 0x7F)).any()
    if dtype == "bfloat16":
        return not ((row & 0x7F80) == 0x7F80).any()
    return bool(np.isfinite(row).all())
