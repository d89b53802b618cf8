"""The user's own .npy and .npz files. Their names and keys say what each array is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell_service.sources import arrays
from batchwell_service.sources.contents import Chunk, Contents
from batchwell_service.sources.source import Source
from batchwell_service.sources.split_names import split_named
from batchwell_service.store.writer import MAX_CLASSES

EXPECTS = (
    ".npy or .npz arrays of uint8: images and labels, arr_0 and arr_1, or x_train, y_train ..."
)
RANK = 30

_ROLES = {
    "labels": {"labels", "label", "y", "targets", "arr1"},
    "images": {"images", "image", "imgs", "x", "data", "arr0"},
}


class _Stored(NamedTuple):
    """Where an array is: a .npy file, or a key of a .npz file."""

    file: str
    key: str | None

    def __str__(self) -> str:
        return f"{self.key} in {self.file}" if self.key else self.file

    def load(self, source: Source) -> Array:
        path = source.path(self.file)
        return (
            arrays.map_npz(path, self.key, source.scratch)
            if self.key
            else arrays.map_npy(path, self.file)
        )


def read(source: Source) -> Contents | None:
    files = source.find_data(r".*\.np[yz]")
    if not files or source.find(r"train_data_batch_\d+\.npz"):
        return None
    found: dict[tuple[str, str], _Stored] = {}
    ignored = []
    for file in files:
        is_npz = file.lower().endswith("z")
        keys = arrays.npz_keys(source.path(file)) if is_npz else [None]
        for stored in (_Stored(file, key) for key in keys):
            key = None if keys == ["arr_0"] else stored.key  # a lone array is named by its file
            own_words = _words(key or file.rpartition("/")[2])
            role = next((role for role, words in _ROLES.items() if words & {*own_words}), None)
            if role is None and len(keys) > 1:
                ignored.append(f"{stored} was left out: its name says neither images nor labels")
                continue
            splits = filter(None, map(split_named, [*own_words, *reversed(_words(file))]))
            place = next(splits, "train"), role or "images"
            if found.setdefault(place, stored) != stored:
                raise InvalidInput(f"both {found[place]} and {stored} would be {' '.join(place)}")
    for split in {split for split, _ in found} or {"train"}:
        if (split, "images") not in found:
            seen = ", ".join(map(str, [*found.values(), *ignored]))
            raise InvalidInput(f"no array holds {split}'s images: name it 'images' ({seen:.300})")

    def chunks() -> Iterator[Chunk]:
        for split in dict.fromkeys(split for split, _ in found):
            stored = found[split, "images"]
            images = _channels_first(stored.load(source), str(stored))
            labels = np.full(len(images), -1)
            if given := found.get((split, "labels")):
                limits = -1, MAX_CLASSES - 1
                labels = arrays.checked_labels(given.load(source), len(images), str(given), *limits)
            yield from arrays.in_chunks(split, images, labels)

    return Contents("numpy arrays", chunks(), warnings=ignored)


def _words(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", name.lower().replace("arr_", "arr"))


def _channels_first(images: Array, name: str) -> Array:
    arrays.check_levels(images, name)
    if images.ndim == 3:
        return images[:, None]
    first, last = (images.ndim == 4 and images.shape[axis] in (1, 3) for axis in (1, 3))
    if first == last:
        cause = "could be NHWC or NCHW" if first else "is not NHW, or NHWC or NCHW with C = 1 or 3"
        raise InvalidInput(f"{name} has the shape {images.shape}, which {cause}")
    return images if first else images.transpose(0, 3, 1, 2)
