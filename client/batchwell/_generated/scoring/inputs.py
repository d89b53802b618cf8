"""Samples and the reference, in the forms that torch-fidelity takes."""

import math
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from tqdm import tqdm

from batchwell._core.arrays import NDArray
from batchwell._generated import files
from batchwell._generated.export import pieces_of
from batchwell._generated.parts import Parts
from batchwell._generated.postprocess import Converters
from batchwell._generated.scoring.reference import Reference
from batchwell.errors import Incomplete, InvalidInput

_POLL_SECONDS = 0.5


def _as_rgb(levels: NDArray) -> torch.Tensor:
    """Grey is repeated three times, as torch-fidelity does with a grey PNG."""
    return torch.tensor(levels).permute(2, 0, 1).expand(3, -1, -1).contiguous()


class ReferenceImages(Dataset[torch.Tensor]):
    """It asks the service only when it is indexed, which it is not once its features are cached."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def __len__(self) -> int:
        return self._reference.count

    def __getitem__(self, position: int) -> torch.Tensor:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[torch.Tensor]:
        return [_as_rgb(image) for piece in self._reference.pieces(positions) for image in piece]


class SpooledImages(Dataset[torch.Tensor]):
    """uint8 NHWC levels that lie end to end in a file."""

    def __init__(self, path: Path, shape: tuple[int, ...], start: int = 0) -> None:
        self._path, self.shape, self._start = path, shape, start

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, number: int) -> torch.Tensor:
        nbytes = int(np.prod(self.shape[1:]))
        levels = np.fromfile(self._path, np.uint8, nbytes, offset=self._start + number * nbytes)
        return _as_rgb(levels.reshape(self.shape[1:]))


def wait_for_result(
    path: Path, converters: Converters, timeout: float | None, verbose: bool
) -> None:
    """Wait while other ranks collect. If the one that was merging has died, merge here."""
    parts = Parts(path, None, converters.differ)
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    if not (parts.folder.exists() or files.is_taken(path)):
        raise InvalidInput(f"{path} does not exist, or is empty: collect or export samples to it")
    with tqdm(desc="waiting for samples", leave=False, disable=not verbose, delay=1) as bar:
        while not files.is_taken(path):
            parts.scan()
            if parts.is_complete:
                parts.merge(converters.of_levels, wait=False)
            done, bar.total = int(parts.on_disk.sum()), len(parts.on_disk)
            bar.update(done - bar.n)
            if time.monotonic() >= deadline and not files.is_taken(path):
                raise Incomplete(
                    f"{path} is not finished after {timeout:g} s, with {done:,} of "
                    f"{bar.total or 'its'} samples on disk: run collect on every rank again, or on "
                    "one with world_size=1, or give a longer timeout"
                )
            time.sleep(_POLL_SECONDS)


def open_samples(samples: Any, converters: Converters, scratch: Path) -> SpooledImages | Path:
    """Return levels, or a folder of pictures."""
    if not isinstance(samples, Path):
        with (path := scratch / "levels").open("wb") as file:
            shape = files.spool(map(converters.of_samples.levels, pieces_of(samples)), file)
        return SpooledImages(path, shape)
    if samples.is_dir():
        return samples
    try:
        with zipfile.ZipFile(samples) as archive:
            if files.kind_of(samples) != ".npz":
                if len(set(names := archive.namelist())) < len(names):
                    raise ValueError("several of its files have one name")
                archive.extractall(scratch)
                return scratch
            path = Path(archive.extract(files.NPZ_MEMBER, scratch))
        array = np.load(path, mmap_mode="r")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InvalidInput(f"{samples} is not what export writes: {error}") from None
    levels = array.dtype == np.uint8 and array.ndim == 4 and array.shape[-1] in (1, 3)
    if not (levels and len(array) and array.flags.c_contiguous):
        raise InvalidInput(
            f"{samples} holds {array.dtype} {array.shape}, not uint8 NHWC in C order: give score "
            "the model's samples themselves, or write them with export"
        )
    return SpooledImages(path, array.shape, array.offset)
