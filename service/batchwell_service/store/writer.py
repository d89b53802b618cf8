"""Streams a new version of a dataset into a folder, in bounded memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.disk import sync
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.store.files import check_name, protect, write_durably
from batchwell_service.store.growing import CountedArray, GrowingArray
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.summary import SplitSummary, build_manifest, file_names

MAX_CLASSES = 1_000_000
MAX_SPLITS = 64


class DatasetWriter(ExitStack):
    """Writes format 1. Call `add` for each chunk, then `finish`, inside a `with` block.

    A `dry` one makes every check and the manifest, but leaves its arrays empty.
    """

    def __init__(self, folder: Path, dry: bool = False) -> None:
        super().__init__()
        folder.mkdir()
        self._folder, self._array = folder, CountedArray if dry else GrowingArray
        self._summaries: dict[str, SplitSummary] = {}
        self._images: dict[str, GrowingArray] = {}
        self._labels: dict[str, GrowingArray] = {}

    def add(self, split: str, images: NDArray, labels: NDArray) -> None:
        """Append uint8 NCHW images, and labels that are class ids or -1."""
        if not len(images):
            return
        for other, summary in self._summaries.items():
            if summary.image_shape != images.shape[1:]:
                raise InvalidInput(
                    f"{split} has images of shape {images.shape[1:]}, but {other} has "
                    f"{summary.image_shape}"
                )
        images = self._admit(split, images, labels, images.shape[1:])
        self._images[split].append(images)

    def finish(
        self, class_names: Sequence[str], provenance: dict[str, Any], notes: Sequence[str] = ()
    ) -> Manifest:
        if not self._summaries:
            raise InvalidInput("the source holds no images")
        manifest = self._complete(build_manifest(self._summaries, class_names, provenance))
        manifest.notes = list(notes)
        for file in (*self._images.values(), *self._labels.values()):
            file.finish()
        text = manifest.model_dump_json(indent=2)
        write_durably(self._folder / "manifest.json", text)
        protect(self._folder)
        sync(self._folder)
        return manifest

    def _complete(self, manifest: Manifest) -> Manifest:
        """Finish the files that another format adds, and name them in the manifest."""
        return manifest

    def _admit(
        self, split: str, images: NDArray, labels: NDArray, item_shape: tuple[int, ...]
    ) -> NDArray:
        """Check some images, record all but their pixels, and return them in C order."""
        images, labels = np.ascontiguousarray(images), np.ascontiguousarray(labels, "<i8")
        _check(split, images, labels)
        if split not in self._summaries:
            check_name(split, "split")
            if len(self._summaries) == MAX_SPLITS:
                raise TooLarge(f"the source has more than {MAX_SPLITS} splits")
            image_file, label_file = file_names(split)
            self._images[split] = self._open(image_file, "|u1", item_shape)
            self._labels[split] = self._open(label_file, "<i8", ())
            self._summaries[split] = SplitSummary(images.shape[1:])
        self._summaries[split].add(images, labels)
        self._labels[split].append(labels)
        return images

    def _open(self, file: str, dtype: str, item_shape: tuple[int, ...]) -> GrowingArray:
        array = self._array(self._folder / file, dtype, item_shape)
        self.callback(array.close)
        return array


def _check(split: str, images: NDArray, labels: NDArray) -> None:
    shape = images.shape[1:]
    if images.dtype != np.uint8 or len(shape) != 3 or shape[0] not in (1, 3) or 0 in shape:
        raise InvalidInput(
            f"{split} has {images.dtype} images of shape {shape}: "
            "they must be uint8 with 1 or 3 channels"
        )
    if labels.shape != (len(images),):
        raise InvalidInput(f"{split} has {len(images)} images but {labels.size} labels")
    if labels.min() < -1 or labels.max() >= MAX_CLASSES:
        raise InvalidInput(
            f"{split} has labels from {labels.min()} to {labels.max()}: they must be class "
            f"ids below {MAX_CLASSES:,}, or -1 for none"
        )
