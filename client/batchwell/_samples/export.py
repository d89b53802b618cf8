"""Model samples to the files that FID tools read, a part at a time, whole or not at all."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._protocol.wire import Array
from batchwell._tensors import as_array, is_tensor
from batchwell.batch import Batch
from batchwell.errors import AlreadyExists, InvalidInput

Convert = Callable[[Array, str], bytes]  # /postprocess of some samples, in a format

_PART_ELEMENTS, _PART_SAMPLES = 2 << 20, 4096
_NOT_FOLDERS = (".npy", ".png", ".jpg", ".pt", ".safetensors", ".tar", ".gz")


def export(samples: Any, path: Path, convert: Convert) -> int:
    suffix = path.suffix.lower()
    if suffix in _NOT_FOLDERS:
        raise InvalidInput(f"{path}: end the name with .npz or .zip, or name a folder")
    write = {".npz": _write_npz, ".zip": _write_zip}.get(suffix, _write_folder)

    def check_free() -> None:
        empty_folder = write is _write_folder and path.is_dir() and not any(path.iterdir())
        if path.exists() and not empty_folder:
            raise AlreadyExists(f"{path} exists, and export never overwrites: pick another name")

    check_free()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as scratch:
        count = write(_parts(samples), built := Path(scratch, "samples"), convert)
        check_free()
        built.replace(path)
    return count


def _parts(samples: Any) -> Iterator[Array]:
    whole = is_tensor(samples) or isinstance(samples, np.ndarray | Batch)
    shape = None
    for batch in [samples] if whole else samples:
        if isinstance(batch, Batch) and isinstance(batch.images, list):
            raise InvalidInput("a batch has several views: give one of them, as batch.images[0]")
        images = batch.images[batch.mask] if isinstance(batch, Batch) else batch
        images = images if is_tensor(images) else as_array(images)
        images = images[None] if images.ndim == 3 else images
        shape = shape or tuple(images.shape[1:])
        if images.ndim != 4 or tuple(images.shape[1:]) != shape or 0 in shape:
            raise InvalidInput(
                f"a batch has the shape {tuple(images.shape)}: give batches of one C, H and W"
            )
        rows = max(1, min(_PART_SAMPLES, _PART_ELEMENTS // int(np.prod(shape))))
        yield from (as_array(images[start : start + rows]) for start in range(0, len(images), rows))


def _checked_count(count: int) -> int:
    if not count:
        raise InvalidInput("there are no samples to export")
    return count


def _write_npz(parts: Iterable[Array], path: Path, convert: Convert) -> int:
    count = 0
    with tempfile.TemporaryFile(dir=path.parent) as pixels:  # the header needs the count first
        for part in parts:
            levels = np.load(io.BytesIO(convert(part, "npz")))["arr_0"]
            pixels.write(levels.data)
            count += len(levels)
        shape = (_checked_count(count), *levels.shape[1:])
        pixels.seek(0)
        with zipfile.ZipFile(path, "w") as npz, npz.open("arr_0.npy", "w", force_zip64=True) as npy:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(npy, header)
            shutil.copyfileobj(pixels, npy)
    return count


def _write_pngs(parts: Iterable[Array], convert: Convert, put: Callable[[str, bytes], Any]) -> int:
    count = 0
    for part in parts:
        with zipfile.ZipFile(io.BytesIO(convert(part, "zip"))) as pngs:
            for name in pngs.namelist():
                put(f"{count:06}.png", pngs.read(name))
                count += 1
    return _checked_count(count)


def _write_zip(parts: Iterable[Array], path: Path, convert: Convert) -> int:
    with zipfile.ZipFile(path, "w") as archive:
        return _write_pngs(parts, convert, archive.writestr)


def _write_folder(parts: Iterable[Array], path: Path, convert: Convert) -> int:
    path.mkdir()
    return _write_pngs(parts, convert, lambda name, png: (path / name).write_bytes(png))
