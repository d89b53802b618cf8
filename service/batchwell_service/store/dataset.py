"""One version of a dataset, open for reading."""

import json
import math
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._protocol.descriptions import Stats
from batchwell._protocol.wire import Array
from batchwell.errors import DatasetUnavailable, InvalidInput
from batchwell_service.store.manifest import FORMAT_VERSION, Manifest
from batchwell_service.store.summary import SplitSummary, build_manifest


@dataclass(frozen=True)
class Split:
    """One split's images, labels and statistics."""

    name: str
    images: Array  # read-only uint8 (N,C,H,W)
    labels: Array  # read-only int64 (N,)
    stats: Stats


@dataclass(frozen=True)
class Dataset:
    """A manifest and its splits."""

    name: str
    manifest: Manifest
    splits: dict[str, Split]

    @classmethod
    def open(cls, name: str, folder: Path) -> "Dataset":
        """Map a version's files into memory."""
        manifest = read_manifest(name, folder)
        splits = {
            split: Split(
                split,
                _map(folder / entry.images),
                _map(folder / entry.labels),
                entry.stats,
            )
            for split, entry in manifest.splits.items()
        }
        return cls(name, manifest, splits)

    @classmethod
    def in_memory(
        cls,
        name: str,
        arrays: Mapping[str, tuple[Array, Array]],
        class_names: Sequence[str] = (),
        provenance: dict[str, Any] | None = None,
    ) -> "Dataset":
        """Make a dataset of `{split: (images, labels)}` that is stored nowhere."""
        summaries, splits = {}, {}
        for split, (images, labels) in arrays.items():
            summary = summaries[split] = SplitSummary(images.shape[1:])
            summary.add(images, labels)
            splits[split] = Split(split, read_only(images), read_only(labels), summary.stats())
        return cls(name, build_manifest(summaries, class_names, provenance or {}), splits)

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise InvalidInput(
                f"split={name!r:.80}: {self.name} has the splits {', '.join(self.splits)}"
            )
        return self.splits[name]


def read_manifest(name: str, folder: Path) -> Manifest:
    """Return a version's manifest, after checking the files' headers and lengths against it."""
    fields = json.loads((folder / "manifest.json").read_bytes())
    if fields["format_version"] > FORMAT_VERSION:
        raise DatasetUnavailable(
            f"{name} is stored in format {fields['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}: upgrade batchwell"
        )
    manifest = Manifest(**fields)
    for entry in manifest.splits.values():
        _check_npy(folder / entry.images, "uint8", (entry.count, *manifest.image_shape))
        _check_npy(folder / entry.labels, "int64", (entry.count,))
    return manifest


def _check_npy(path: Path, dtype: str, shape: tuple[int, ...]) -> None:
    """The kernels index these arrays without bounds checks."""
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            held_shape, fortran_order, held = np.lib.format.read_array_header_1_0(file)
        except (SyntaxError, tokenize.TokenError) as error:
            raise ValueError(f"{path.name} has a damaged header") from error
        if (held, held_shape, fortran_order) != (np.dtype(dtype), shape, False):
            raise ValueError(f"{path.name} holds {held} {held_shape}, not {dtype} {shape}")
        if path.stat().st_size < file.tell() + math.prod(shape) * held.itemsize:
            raise ValueError(f"{path.name} is cut short")


def _map(path: Path) -> Array:
    return np.asarray(np.load(path, mmap_mode="r"))


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
