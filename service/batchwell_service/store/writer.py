"""Streams a new version of a dataset into a folder, in bounded memory."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.store.files import check_name, sync_folder, write_durably
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.summary import SplitSummary, build_manifest, file_names

MAX_CLASSES = 1_000_000
MAX_SPLITS = 64


class _GrowingArray:
    """A .npy file of unknown length. numpy pads its header so that the length can grow."""

    def __init__(self, path: Path, dtype: str, item_shape: tuple[int, ...]) -> None:
        self._file = path.open("wb")
        self._dtype, self._item_shape, self._count = dtype, item_shape, 0
        self._write_header()

    def append(self, items: Array) -> None:
        self._file.write(items.data)
        self._count += len(items)

    def finish(self) -> None:
        self._file.seek(0)
        self._write_header()
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # only an abandoned file has anything left to flush
            self._file.close()

    def _write_header(self) -> None:
        shape = (self._count, *self._item_shape)
        header = {"descr": self._dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


class DatasetWriter(ExitStack):
    """Writes one version. Call `add` for each chunk, then `finish`, inside a `with` block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir()
        self._folder = folder
        self._summaries: dict[str, SplitSummary] = {}
        self._files: dict[str, tuple[_GrowingArray, _GrowingArray]] = {}

    def add(self, split: str, images: Array, labels: Array) -> None:
        """Append uint8 NCHW images, and labels that are class ids or -1."""
        if not len(images):
            return
        images = np.ascontiguousarray(images)
        labels = np.ascontiguousarray(labels, "<i8")
        self._check(split, images, labels)
        if split not in self._files:
            self._begin(split, images.shape[1:])
        self._summaries[split].add(images, labels)
        for file, items in zip(self._files[split], (images, labels), strict=True):
            file.append(items)

    def finish(self, class_names: Sequence[str], provenance: dict[str, Any]) -> Manifest:
        if not self._summaries:
            raise InvalidInput("the source holds no images")
        for files in self._files.values():
            for file in files:
                file.finish()
        manifest = build_manifest(self._summaries, class_names, provenance)
        write_durably(self._folder / "manifest.json", manifest.model_dump_json(indent=2))
        sync_folder(self._folder)
        return manifest

    def _begin(self, split: str, image_shape: tuple[int, int, int]) -> None:
        check_name(split, "split")
        if len(self._files) == MAX_SPLITS:
            raise TooLarge(f"the source has more than {MAX_SPLITS} splits")
        image_file, label_file = file_names(split)
        images = _GrowingArray(self._folder / image_file, "|u1", image_shape)
        self.callback(images.close)
        labels = _GrowingArray(self._folder / label_file, "<i8", ())
        self.callback(labels.close)
        self._files[split] = images, labels
        self._summaries[split] = SplitSummary(image_shape)

    def _check(self, split: str, images: Array, labels: Array) -> None:
        shape = images.shape[1:]
        if images.dtype != np.uint8 or len(shape) != 3 or shape[0] not in (1, 3) or 0 in shape:
            raise InvalidInput(
                f"{split} has {images.dtype} images of shape {shape}: "
                "they must be uint8 with 1 or 3 channels"
            )
        for other, summary in self._summaries.items():
            if summary.image_shape != shape:
                raise InvalidInput(
                    f"{split} has images of shape {shape}, but {other} has {summary.image_shape}"
                )
        if labels.shape != (len(images),):
            raise InvalidInput(f"{split} has {len(images)} images but {labels.size} labels")
        if labels.min() < -1 or labels.max() >= MAX_CLASSES:
            raise InvalidInput(
                f"{split} has labels from {labels.min()} to {labels.max()}: they must be class "
                f"ids below {MAX_CLASSES:,}, or -1 for none"
            )
