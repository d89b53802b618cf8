"""What the readers of array files share: mapping them, checking them, and cutting them up."""

import math
import shutil
import tokenize
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell_service.sources.archives import naming_damage
from batchwell_service.sources.contents import CHUNK_BYTES, Chunk
from batchwell_service.sources.limits import check_unpacked


def map_npy(path: Path, name: str) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise InvalidInput(f"{name} is not a whole .npy array of numbers: {error!s:.200}") from None


def npz_keys(path: Path) -> list[str]:
    with naming_damage(path), zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def map_npz(path: Path, key: str, scratch: Path) -> Array:
    """Map one array by way of a scratch file, so that it may be larger than memory."""
    if key not in npz_keys(path):
        raise InvalidInput(f"{path.name} has no array {key!r}, only {npz_keys(path)}")
    copy = scratch / f"{uuid.uuid4().hex}.npy"
    with naming_damage(path), zipfile.ZipFile(path) as archive, copy.open("wb") as out:
        shutil.copyfileobj(archive.open(f"{key}.npy"), out, 1 << 20)
    array = map_npy(copy, f"{key} in {path.name}")
    copy.unlink()  # its space is freed with the array
    return array


def field(fields: Mapping[str, Any], key: str, name: str) -> Any:
    if key not in fields:
        raise InvalidInput(f"{name} has no {key!r}, only {', '.join(map(str, fields)):.200}")
    return fields[key]


def check_levels(images: Any, name: str) -> None:
    dtype = getattr(images, "dtype", type(images).__name__)
    if dtype != np.uint8:
        floats = isinstance(dtype, np.dtype) and dtype.kind == "f"
        how = "from [0,1], save (x * 255).round()" if floats else "from 0..255, save x"
        raise InvalidInput(f"{name} holds {dtype}, not uint8 levels: {how}.astype('uint8')")


def planar_rows(data: Any, name: str) -> Array:
    """Return (N, 3*S*S) rows as NCHW images."""
    check_levels(data, name)
    side = math.isqrt(data.shape[-1] // 3) if data.ndim == 2 else 0
    if not side or data.shape[1] != 3 * side * side:
        raise InvalidInput(f"{name} has data of shape {data.shape}, not (N, 3*S*S)")
    return np.asarray(data.reshape(-1, 3, side, side))


def checked_labels(given: Any, count: int, name: str, lowest: int, highest: int) -> Array:
    try:
        labels = np.asarray(given)
    except ValueError:
        raise InvalidInput(f"{name} has labels that are not one number each") from None
    if labels.shape not in ((count,), (count, 1)):
        hint = ": give class ids, not one-hot rows" if labels.shape[:1] == (count,) else ""
        raise InvalidInput(f"{name} has {count} images but labels of shape {labels.shape}{hint}")
    if labels.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} has labels of type {labels.dtype}: give whole numbers")
    if (
        wrong := labels[~((lowest <= labels) & (labels <= highest) & (labels == labels // 1))]
    ).size:
        raise InvalidInput(f"{name} has the label {wrong[0]}, not one of {lowest}..{highest}")
    return labels.reshape(count).astype(np.int64)


def in_chunks(split: str, images: Array, labels: Array) -> Iterator[Chunk]:
    rows = max(1, CHUNK_BYTES // max(1, math.prod(images.shape[1:])))
    for start in range(0, len(images), rows):
        yield Chunk(split, images[start : start + rows], labels[start : start + rows])
