"""Streams images of any shapes into a new version, as levels or as their own files."""

import json
import os
import zlib
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.store.growing import GrowingArray
from batchwell_service.store.manifest import PACKED_FORMAT, Manifest
from batchwell_service.store.packed import INDEX_COLUMNS, Decoder
from batchwell_service.store.writer import DatasetWriter


class KeptFile(NamedTuple):
    """An image's own file, and how to get its levels back."""

    name: str
    data: bytes
    decoder: Decoder
    levels_crc: int


class PackedWriter(DatasetWriter):
    """Writes format 2, unless it is given only levels of one shape, which format 1 can hold."""

    def __init__(self, folder: Path, dry: bool = False) -> None:
        super().__init__(folder, dry)
        self._indexes: dict[str, GrowingArray] = {}
        self._names: dict[str, TextIO] = {}

    def add(self, split: str, images: NDArray, labels: NDArray) -> None:
        for levels, label in zip(images, labels, strict=True):
            self.add_image(split, levels, label, None)

    def add_image(self, split: str, levels: NDArray, label: int, kept: KeptFile | None) -> None:
        """Append one CHW image. Either all of a dataset's files are kept, or none."""
        levels = self._admit(split, levels[None], np.array([label]), ())[0]
        if split not in self._indexes:
            self._indexes[split] = self._open(f"{split}-index.npy", "<i8", (INDEX_COLUMNS,))
            if kept:
                path = self._folder / f"{split}-names.jsonl"
                self._names[split] = self.enter_context(path.open("w", encoding="ascii"))
        stored = np.frombuffer(kept.data, np.uint8) if kept else levels.reshape(-1)
        decoding = (
            (kept.decoder, zlib.crc32(kept.data), kept.levels_crc) if kept else (Decoder.NONE, 0, 0)
        )
        row = (self._images[split].count, len(stored), *levels.shape[1:], *decoding)
        self._indexes[split].append(np.array([row], "<i8"))
        self._images[split].append(stored)
        if kept:
            print(json.dumps(kept.name), file=self._names[split])

    def _complete(self, manifest: Manifest) -> Manifest:
        if manifest.image_shape and not self._names:
            for split, images in self._images.items():
                images.regroup(manifest.image_shape)
                self._indexes[split].close()
                (self._folder / f"{split}-index.npy").unlink()
            return manifest
        manifest.format_version = PACKED_FORMAT
        for split, entry in manifest.splits.items():
            self._indexes[split].finish()
            entry.index = f"{split}-index.npy"
            if names := self._names.get(split):
                names.flush()
                os.fsync(names.fileno())
                entry.names = Path(names.name).name
        return manifest
