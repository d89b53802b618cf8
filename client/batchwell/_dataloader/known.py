"""torchvision's datasets that batchwell knows, read as their own `__getitem__` reads them.

Each image has a key, which is equal for equal images: a file's path, or the hash of an array's row.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from tqdm import tqdm

from batchwell._core.arrays import NDArray
from batchwell._core.tensors import is_tensor
from batchwell._dataloader.notices import CannotHelp

_CHUNK_BYTES = 4 << 20
_SMALL_SHARE = 0.1
_CLASSES = "folder.DatasetFolder", "cifar.CIFAR10", "mnist.MNIST", "svhn.SVHN"
_KINDS = {f"{each}.__getitem__": each.partition(".")[2] for each in _CLASSES}


class Known(ABC):
    """A dataset's attributes, as they were when this was made."""

    def __init__(self, dataset: Any) -> None:
        self.transform, self.target_transform = dataset.transform, dataset.target_transform

    @abstractmethod
    def keys(self, indices: Sequence[int]) -> list[Hashable]: ...

    @abstractmethod
    def targets(self, indices: Sequence[int]) -> list[Any]: ...

    @abstractmethod
    def to_store(self, used: Sequence[int] | None) -> tuple[list[Hashable], str]:
        """Return the keys of the images to store, at least these, and a hash of their content."""

    @abstractmethod
    def content(self, keys: list[Any]) -> Iterator[Any]:
        """Yield what the importer takes for them: its options, and then paths or NCHW levels."""


class Files(Known):
    """`ImageFolder`. Its `targets` are only a copy, which torchvision never reads."""

    def __init__(self, dataset: Any, keep: Callable[[Any], Any]) -> None:
        super().__init__(dataset)
        loader, backend = _origin(dataset.loader), sys.modules["torchvision"].get_image_backend()
        if (loader, backend) != ("folder.default_loader", "PIL") and loader != "folder.pil_loader":
            raise CannotHelp("the dataset has a loader of its own for its files")
        self._samples = keep(dataset.samples)
        self._options = {"truncated": bool(import_module("PIL.ImageFile").LOAD_TRUNCATED_IMAGES)}

    def keys(self, indices: Sequence[int]) -> list[Hashable]:
        return [self._samples[index][0] for index in indices]

    def targets(self, indices: Sequence[int]) -> list[Any]:
        return [target for _, target in map(self._samples.__getitem__, indices)]

    def to_store(self, used: Sequence[int] | None) -> tuple[list[Hashable], str]:
        """Every file is decoded once, which a few samples of ImageNet should not wait for."""
        if used is None or len(used) > _SMALL_SHARE * len(self._samples):
            used = range(len(self._samples))
        paths: list[Any] = sorted(set(self.keys(used)), key=os.fsencode)
        pillow = sys.modules["PIL"].__version__
        hashed = xxhash.xxh3_128(repr((self._options, pillow)).encode())
        for path in tqdm(
            _absolute(paths), "batchwell is looking at the files", delay=5, leave=False
        ):
            status = os.stat(path)  # noqa: PTH116
            # A program can put back the time of writing, but not that of the inode.
            hashed.update(
                b"%s %d %d %d" % (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
        return paths, hashed.hexdigest()

    def content(self, keys: list[Any]) -> Iterator[Any]:
        yield self._options
        yield _absolute(keys)


class Arrays(Known):
    """CIFAR, MNIST and SVHN."""

    def __init__(self, dataset: Any, kind: str, keep: Callable[[Any], Any]) -> None:
        super().__init__(dataset)
        data, self._targets = (
            dataset.data,
            keep(dataset.labels if kind == "SVHN" else dataset.targets),
        )
        self._as_int = kind != "CIFAR10"
        if kind == "MNIST":
            data = (
                data.numpy()
                if is_tensor(data) and str(data.dtype) == "torch.uint8" and data.is_cpu
                else None
            )
        is_levels = isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.size
        if is_levels and data.ndim == 3 and kind != "SVHN":
            self._levels = data[:, None]
        elif (
            is_levels
            and data.ndim == 4
            and kind != "MNIST"
            and data.shape[1 if kind == "SVHN" else 3] == 3
        ):
            self._levels = data if kind == "SVHN" else data.transpose(0, 3, 1, 2)
        else:
            raise CannotHelp("the dataset's data is no longer one array of grey or RGB levels")
        # Rows are hashed as they lie in memory, which spares a transposition.
        axes = sorted((1, 2, 3), key=lambda axis: -self._levels.strides[axis])
        self._rows: NDArray = self._levels.transpose(0, *axes)
        self._layout = xxhash.xxh3_64_intdigest(repr((axes, self._rows.shape[1:])).encode())

    def keys(self, indices: Sequence[int]) -> list[Hashable]:
        keys: list[Hashable] = []
        for part in self._chunks(len(indices)):
            rows = np.ascontiguousarray(self._rows[np.asarray(indices[part])])
            data, size = rows.reshape(-1).data, rows[0].size
            keys += [
                xxhash.xxh3_128_digest(data[at : at + size], self._layout)
                for at in range(0, len(data), size)
            ]
        return keys

    def targets(self, indices: Sequence[int]) -> list[Any]:
        targets = self._targets
        is_array = is_tensor(targets) or isinstance(targets, np.ndarray)
        if self._as_int and is_array and targets.ndim == 1:
            return list(map(int, targets[np.asarray(indices)].tolist()))
        found = [targets[index] for index in indices]
        return list(map(int, found)) if self._as_int else found

    def to_store(self, used: Sequence[int] | None) -> tuple[list[Hashable], str]:
        keys: list[Any] = self.keys(range(len(self._rows)))
        return keys, xxhash.xxh3_128_hexdigest(b"".join(keys))

    def content(self, keys: list[Any]) -> Iterator[Any]:
        yield {}
        yield from (self._levels[part] for part in self._chunks(len(self._levels)))

    def _chunks(self, count: int) -> Iterator[slice]:
        step = max(1, _CHUNK_BYTES // self._rows[0].size)
        return (slice(start, start + step) for start in range(0, count, step))


def kind_of_dataset(dataset: Any) -> str | None:
    """A subclass counts for as long as it keeps torchvision's `__getitem__`."""
    if hasattr(type(dataset), "__getitems__"):
        return None
    return _KINDS.get(_origin(getattr(type(dataset), "__getitem__", None)))


def known_as(dataset: Any, keep: Callable[[Any], Any]) -> Known:
    if kind := kind_of_dataset(dataset):
        try:
            return Files(dataset, keep) if kind == "DatasetFolder" else Arrays(dataset, kind, keep)
        except AttributeError as error:
            raise CannotHelp(str(error)) from None
    raise CannotHelp(
        f"{type(dataset).__name__} makes its items with code of its own. batchwell knows "
        "torchvision's ImageFolder, CIFAR, MNIST and SVHN, and client.create stores any other"
    )


def _origin(function: Any) -> str:
    """Return a function's name within torchvision.datasets. A wrapper has other globals."""
    module = str(getattr(function, "__globals__", {}).get("__name__"))
    package, _, name = module.rpartition(".")
    return f"{name}.{function.__qualname__}" if package == "torchvision.datasets" else ""


def _absolute(paths: Sequence[Any]) -> list[bytes]:
    here = os.fsencode(Path.cwd())
    return [os.path.join(here, os.fsencode(path)) for path in paths]  # noqa: PTH118
