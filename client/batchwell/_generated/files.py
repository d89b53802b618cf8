"""The files that FID tools read: an .npz, a zip of PNGs, or a folder of PNGs."""

import io
import math
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import AlreadyExists, InvalidInput
from batchwell.pictures import pixels_of

_NOT_FOLDERS = (".npy", ".png", ".jpg", ".pt", ".safetensors", ".tar", ".gz")
NPZ_MEMBER = "arr_0.npy"


class Converter(NamedTuple):
    """Turns a piece of the samples into what is written."""

    levels: Callable[[NDArray], NDArray]  # uint8 NHWC
    pngs: Callable[[NDArray], bytes]  # a zip of them


def kind_of(path: Path) -> str:
    """Return .npz, .zip or folder."""
    suffix = path.suffix.lower()
    if suffix in _NOT_FOLDERS:
        raise InvalidInput(f"{path}: end the name with .npz or .zip, or name a folder")
    return suffix if suffix in (".npz", ".zip") else "folder"


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def is_taken(path: Path) -> bool:
    empty_folder = kind_of(path) == "folder" and path.is_dir() and not any(path.iterdir())
    if empty_folder and os.path.ismount(path):  # a finished folder cannot be renamed to it
        raise InvalidInput(f"{path} is a mount point: name a folder inside it")
    return path.exists() and not empty_folder


def write(kind: str, pieces: Iterable[NDArray], path: Path, converter: Converter) -> int:
    """Write the pieces in order, in bounded memory, and return how many samples they held."""
    if kind == ".npz":
        return _write_npz(map(converter.levels, pieces), path)
    zips = map(converter.pngs, pieces)
    if kind == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            # A ZipInfo has a fixed date, so the same samples give the same bytes.
            return _write_pngs(zips, lambda name, png: archive.writestr(zipfile.ZipInfo(name), png))
    path.mkdir()
    return _write_pngs(zips, lambda name, png: (path / name).write_bytes(png))


def count_samples(path: Path) -> int | None:
    """Return how many a finished result holds, or None if it is not such a result."""
    with suppress(OSError, ValueError, LookupError, zipfile.BadZipFile):
        if (kind := kind_of(path)) == "folder":
            return sum(1 for _ in path.glob("*.png"))
        with zipfile.ZipFile(path) as archive:
            if kind == ".zip":
                return sum(name.endswith(".png") for name in archive.namelist())
            with archive.open(NPZ_MEMBER) as npy:
                return _read_shape(npy)[0]
    return None


def png_name(number: int) -> str:
    return f"{number:06}.png"


def read_png(path: Path, number: int) -> bytes:
    try:
        if kind_of(path) == "folder":
            return (path / png_name(number)).read_bytes()
        with zipfile.ZipFile(path) as archive:
            return archive.read(png_name(number))
    except (FileNotFoundError, KeyError):
        raise AlreadyExists(f"{path} holds other pictures: pick another name") from None


def read_sample(path: Path, number: int) -> NDArray:
    """Return one sample of a finished result, as uint8 HWC."""
    if kind_of(path) != ".npz":
        return np.atleast_3d(pixels_of(read_png(path, number), "comparing samples with PNGs"))
    with zipfile.ZipFile(path) as archive, archive.open(NPZ_MEMBER) as npy:
        nbytes = math.prod(shape := _read_shape(npy)[1:])
        npy.seek(number * nbytes, os.SEEK_CUR)
        return np.frombuffer(npy.read(nbytes), np.uint8).reshape(shape)


def spool(pieces: Iterable[NDArray], file: IO[bytes]) -> tuple[int, ...]:
    """Write levels end to end, and return the shape of them all."""
    count = 0
    for levels in pieces:
        file.write(np.ascontiguousarray(levels).data)
        count += len(levels)
    return _checked_count(count), *levels.shape[1:]


@contextmanager
def locked(path: Path, wait: bool) -> Iterator[bool]:
    """Give whether this process got the lock. Where a file system has none, every process does."""
    with path.open("ab") as file:
        yield lock(file.fileno(), wait) is not False


def lock(descriptor: int, wait: bool, shared: bool = False) -> bool | None:
    """Return whether the file is now locked, or None where the file system has no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _read_shape(npy: IO[bytes]) -> tuple[int, ...]:
    np.lib.format.read_magic(npy)
    return np.lib.format.read_array_header_1_0(npy)[0]


def _checked_count(count: int) -> int:
    if not count:
        raise InvalidInput("there are no samples to write")
    return count


def _write_npz(pieces: Iterable[NDArray], path: Path) -> int:
    with tempfile.TemporaryFile(dir=path.parent) as pixels:  # the header needs the count first
        shape = spool(pieces, pixels)
        pixels.seek(0)
        with zipfile.ZipFile(path, "w") as npz, npz.open(NPZ_MEMBER, "w", force_zip64=True) as npy:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(npy, header)
            shutil.copyfileobj(pixels, npy)
    return shape[0]


def _write_pngs(zips: Iterable[bytes], put: Callable[[str, bytes], Any]) -> int:
    count = 0
    for each in zips:
        with zipfile.ZipFile(io.BytesIO(each)) as pngs:
            for name in pngs.namelist():
                put(png_name(count), pngs.read(name))
                count += 1
    return _checked_count(count)
