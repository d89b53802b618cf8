"""Maps files of arrays, checks them, and cuts them into chunks."""

import math
import shutil
import tokenize
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.faults import check_unpacked, expecting_whole, naming_damage
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk


class ArrayHeader(NamedTuple):
    """What a file says of an array before its data."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def map_npy(path: Path, name: str) -> NDArray:
    with naming_npy(name):
        return np.asarray(np.lib.format.open_memmap(path, "r"))


def naming_npy(name: str) -> AbstractContextManager[None]:
    errors = ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError
    return expecting_whole(name, ".npy array of numbers", *errors, way_out="save it again")


def npz_keys(path: Path) -> list[str]:
    with naming_damage(path), zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def npz_headers(path: Path) -> dict[str, ArrayHeader]:
    keys, headers, formats = npz_keys(path), {}, np.lib.format
    with naming_damage(path), zipfile.ZipFile(path) as archive:
        for key in keys:
            with archive.open(f"{key}.npy") as file, naming_npy(f"{key} in {path.name}"):
                first = formats.read_magic(file) == (1, 0)
                read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
                shape, _, dtype = read(file)
                headers[key] = ArrayHeader(shape, dtype)
    return headers


def map_npz(path: Path, key: str, scratch: Path) -> NDArray:
    """Map one array by way of a scratch file, so that it may be larger than memory."""
    if key not in npz_keys(path):
        raise InvalidInput(f"{path.name} has no array {key!r}, only {npz_keys(path)}")
    copy = scratch / f"{uuid.uuid4().hex}.npy"
    with naming_damage(path), zipfile.ZipFile(path) as archive, copy.open("wb") as out:
        shutil.copyfileobj(archive.open(f"{key}.npy"), out, 1 << 20)
    array = map_npy(copy, f"{key} in {path.name}")
    copy.unlink()  # its space is freed with the array
    return array


def read_mat(path: Path, *variables: str) -> dict[str, Any]:
    import scipy.io

    # scipy's parser raises nearly every kind.
    with expecting_whole(path.name, "MATLAB 5 file", Exception):
        check_unpacked(path, sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)))
        return dict(scipy.io.loadmat(path, variable_names=variables))


def field(fields: Mapping[str, Any], key: str, name: str) -> Any:
    if key not in fields:
        raise InvalidInput(f"{name} has no {key!r}, only {', '.join(map(str, fields)):.200}")
    return fields[key]


def check_levels(images: Any, name: str) -> None:
    dtype = getattr(images, "dtype", type(images).__name__)
    if dtype != np.uint8:
        raise InvalidInput(
            f"{name} holds {dtype}, and this layout has uint8: save the images as a .npy array"
        )


def planar_chunks(
    split: str, batch: Mapping[str, Any], name: str, key: str, lowest: int, highest: int
) -> Iterator[Chunk]:
    """Cut up a batch as CIFAR has them: `data` of (N, 3*S*S), and labels under `key`."""
    check_levels(data := field(batch, "data", name), name)
    side = math.isqrt(data.shape[-1] // 3) if data.ndim == 2 else 0
    if not side or data.shape[1] != 3 * side * side:
        raise InvalidInput(f"{name} has data of shape {data.shape}, not (N, 3*S*S)")
    labels = checked_labels(field(batch, key, name), len(data), name, lowest, highest)
    return in_chunks(split, data.reshape(-1, 3, side, side), labels - lowest)


def checked_labels(given: Any, count: int, name: str, lowest: int, highest: int) -> NDArray:
    try:
        labels = np.asarray(given)
    except ValueError:
        raise InvalidInput(f"{name} has labels that are not one number each") from None
    if labels.ndim == 2 and len(labels) == count and labels.shape[1] > 1:
        if not ((labels == 1).sum(1) == 1).all() or np.count_nonzero(labels) != count:
            raise InvalidInput(
                f"{name} has {labels.shape[1]} labels for each image. That is multi-label, and an "
                f"image can have only one class: {TAKE_THE_IMAGES_ALONE}"
            )
        labels = labels.argmax(1)  # of one-hot rows
    if labels.size != count or count not in labels.shape:
        raise InvalidInput(
            f"{name} has {count} images but labels of shape {labels.shape}: give one for each, "
            f"or {TAKE_THE_IMAGES_ALONE}"
        )
    if labels.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} has labels of type {labels.dtype}: give whole numbers")
    wrong = labels[~((lowest <= labels) & (labels <= highest) & (labels == labels // 1))]
    if wrong.size:
        raise InvalidInput(
            f"{name} has the label {wrong[0]}, not one of {lowest}..{highest}: mend it"
        )
    return labels.reshape(count).astype(np.int64)


def in_chunks(split: str, images: NDArray, labels: NDArray) -> Iterator[Chunk]:
    rows = max(1, CHUNK_BYTES // max(1, math.prod(images.shape[1:])))
    for start in range(0, len(images), rows):
        yield Chunk(split, images[start : start + rows], labels[start : start + rows])
