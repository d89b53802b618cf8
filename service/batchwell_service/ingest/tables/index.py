"""Finds the image that each row names: by path or by name, with or without its suffix.

A row's candidates are the images of its name, loosely spelled. Each pair of a row and a candidate
gets a score, and a row names an image if that one alone has the best. All is done on whole columns.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.source.classes import composed
from batchwell_service.ingest.source.flags import matching
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import (
    IMAGE_SUFFIXES,
    folder_of,
    folders_above,
    folders_holding,
    is_image,
    name_of,
)
from batchwell_service.ingest.tables.table import Column

_MANY = 16  # images of one name; past this, the names of their folders narrow the candidates
_DEEPEST = 4  # folders that may be needed for that

# What a pair scores for. Each outweighs all that follow it.
_SHARED_FOLDER, _IN_SCOPE, _SAME_NAME, _SAME_STEM, _SAME_FOLDER, _FOLDER_IS_LABEL = (
    32,
    16,
    8,
    4,
    2,
    1,
)


def stem_of(path: str) -> str:
    name = name_of(path)
    return name[: name.rfind(".")] if is_image(name) else name


def _as_array(texts: Iterable[str]) -> pa.Array:
    """A file name's bytes need not be UTF-8, and Arrow's must."""
    texts = list(texts)
    try:
        return pa.array(texts, pa.string())
    except UnicodeError:
        return pa.array([text.encode(errors="backslashreplace") for text in texts], pa.string())


def _cut_at_last(mark: str, texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return what is before and after it. A text without the mark is both."""
    parts = pc.split_pattern(texts, mark, max_splits=1, reverse=True)
    offsets = parts.offsets.to_numpy()
    return parts.values.take(offsets[:-1]), parts.values.take(offsets[1:] - 1)


class _Paths:
    """Paths, taken apart."""

    def __init__(self, paths: pa.Array) -> None:
        before, self.names = _cut_at_last("/", paths)
        folders = Column.encode(pc.if_else(pc.equal(self.names, paths), "/", before))
        self.folders = folders.map(lambda folder: f"{folder}/" if folder != "/" else "")
        before, after = _cut_at_last(".", self.names)
        suffixes = pa.array([suffix[1:] for suffix in IMAGE_SUFFIXES])
        self.stems = pc.if_else(pc.is_in(pc.ascii_lower(after), suffixes), before, self.names)
        # Windows ignores case, macOS writes é as two characters, and a spreadsheet drops zeros.
        if pc.all(pc.string_is_ascii(self.stems)).as_py():
            folded = pc.ascii_lower(self.stems)
        else:
            folded = pc.utf8_normalize(pc.utf8_lower(self.stems), "NFD")
        self.lengths = pc.binary_length(folded).to_numpy()
        self.keys = pc.ascii_ltrim(folded, "0")


class _Groups:
    """Images by a key that several may share."""

    def __init__(self, keys: pa.Array) -> None:
        encoded = pc.dictionary_encode(keys)
        self._keys, groups = encoded.dictionary, encoded.indices.to_numpy()
        self._members = np.argsort(groups, kind="stable")
        self._sizes = np.bincount(groups, minlength=len(self._keys) + 1)  # the last is of no image
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.firsts = self._members[self._starts[groups]]

    def find(self, keys: pa.Array) -> NDArray:
        """Return each key's group, or -1. Arrow hashes its second argument anew in each call."""
        if 2 * len(keys) > len(self._keys):
            return np.asarray(pc.index_in(keys, self._keys).fill_null(-1))
        wanted = np.flatnonzero(pc.is_in(self._keys, keys).to_numpy(zero_copy_only=False))
        places = pc.index_in(keys, self._keys.take(wanted)).fill_null(-1)
        return np.asarray(np.append(wanted, -1)[places.to_numpy()])

    def pairs(self, keys: pa.Array) -> tuple[NDArray, NDArray, NDArray]:
        """Return the rows and images of all pairs, and each row's count. Too many give no pairs."""
        groups = self.find(keys)
        sizes = self._sizes[groups]
        taken = np.where(sizes > _MANY, 0, sizes)
        rows = np.repeat(np.arange(len(keys)), taken)
        places = np.arange(len(rows)) + (self._starts[groups] - np.cumsum(taken) + taken)[rows]
        return rows, self._members[places], sizes


@lru_cache(maxsize=1 << 15)
def _parts(folder: str) -> tuple[str, ...]:
    """Return a folder's names, the innermost first."""
    return tuple(part for part in composed(folder).lower().split("/")[::-1] if part.strip("."))


def _with_folders(keys: pa.Array, folders: Column, depth: int) -> pa.Array:
    tails = _as_array("/".join(_parts(each)[:depth]) for each in folders.values)
    return pc.binary_join_element_wise(tails.take(folders.codes), keys, "/")


class ImageIndex:
    """A source's images by name. An image is given as its place in `images`."""

    def __init__(self, images: Sequence[str]) -> None:
        self.images, self._paths = images, _Paths(_as_array(images))
        self.folders = self._paths.folders
        self._groups = {0: _Groups(self._paths.keys)}  # by how many folders are in the key
        self._filled = folders_holding(self.folders.values)
        self._folder_names = {part for folder in self.folders.values for part in _parts(folder)}
        self._splits = self.folders.map(lambda folder: split_of_path(folder) or "")

    def known(self, cells: Iterable[str]) -> set[str]:
        """Return the cells that have the name of some image."""
        cells = list(set(cells) - {""})
        keys = _Paths(_as_array(cell.replace("\\", "/") for cell in cells)).keys
        return set(compress(cells, self._groups[0].find(keys) >= 0))

    def has_folders(self, path: str) -> bool:
        """Whether the source has each folder of a path whose name holds a space."""
        parts = _parts(folder_of(path.replace("\\", "/")))
        return self._folder_names.issuperset(part for part in parts if " " in part)

    def places_of(self, folders: Sequence[list[str]]) -> NDArray:
        """Return the images of some folders, each of which is given by all its files."""
        order = np.argsort(self.folders.codes, kind="stable")
        runs = np.split(order, np.cumsum(np.bincount(self.folders.codes))[:-1])
        by_folder = {folder_of(self.images[run[0]]): run for run in runs}
        return np.concatenate([by_folder[folder_of(files[0])] for files in folders])

    def scope_of(self, table: str) -> str:
        """Return the nearest folder above a table that has images in it."""
        return next(folder for folder in folders_above(table) if folder in self._filled)

    def count_like(self, image: int, scope: str) -> int:
        """Return how many images of a folder are in the same split as this one."""
        inside = self.folders.where(lambda folder: folder.startswith(scope))
        return int((self._splits.codes[inside] == self._splits.codes[image]).sum())

    def find(self, cells: pa.Array, scope: str, splits: Column, labels: Column) -> NDArray:
        """Return each row's one image, or -1. Its split and label settle a shared name."""
        named = _Paths(pc.replace_substring(cells, "\\", "/"))
        rows, images = self._candidates(named, scope, splits, labels)
        scores = self._folder_scores(named.folders.take(rows), splits.take(rows), images, scope)
        # 2 may be what is left of 002.png, but 02.png is not 2.png.
        missing_zeros = self._paths.lengths[images] - named.lengths[rows]
        is_number = pc.ascii_is_decimal(named.names).to_numpy(zero_copy_only=False)[rows]
        fits = (scores >= 0) & ((missing_zeros == 0) | ((missing_zeros > 0) & is_number))
        fits &= pc.not_equal(cells, "").to_numpy(zero_copy_only=False)[rows]
        rows, images, scores = rows[fits], images[fits], scores[fits]
        if (shared := np.bincount(rows)[rows] > 1).any():
            scores[shared] += self._name_scores(named, labels, rows[shared], images[shared])
            np.maximum.at(best := np.zeros(len(cells), np.int64), rows, scores)
            rows, images = rows[is_best := scores == best[rows]], images[is_best]
        found = np.full(len(cells), -1)
        found[rows] = images
        return np.where(np.bincount(rows, minlength=len(cells)) == 1, found, -1)

    def _candidates(
        self, named: _Paths, scope: str, splits: Column, labels: Column
    ) -> tuple[NDArray, NDArray]:
        rows, images, sizes = self._groups[0].pairs(named.keys)
        left = np.flatnonzero(sizes > _MANY)
        in_scope = named.folders.map(lambda folder: scope + folder)
        for folders in (in_scope, labels, splits.map(lambda split: split or "train")):
            asked = left
            for depth in range(1, _DEEPEST + 1):
                if not len(asked):
                    break
                if depth not in self._groups:
                    keys = _with_folders(self._paths.keys, self.folders, depth)
                    self._groups[depth] = _Groups(keys)
                keys = _with_folders(named.keys.take(asked), folders.take(asked), depth)
                more_rows, more_images, sizes = self._groups[depth].pairs(keys)
                rows, images = np.append(rows, asked[more_rows]), np.append(images, more_images)
                left = left[np.isin(left, asked[more_rows], invert=True, kind="table")]
                asked = asked[sizes > _MANY]
        return rows, images

    def _folder_scores(self, given: Column, splits: Column, images: NDArray, scope: str) -> NDArray:
        columns = (given, splits, self.folders.take(images))
        kinds, kind_of_pair = Column.combinations(columns)
        scores = [self._folder_score(path, split, folder, scope) for path, split, folder in kinds]
        return np.asarray(np.array(scores, np.int64)[kind_of_pair])

    def _folder_score(self, given: str, split: str, folder: str, scope: str) -> int:
        """Score a folder by how long it agrees with a path, which may be from another machine."""
        wanted, parts, shared = _parts(given), _parts(folder), 0
        while shared < min(len(wanted), len(parts)) and wanted[shared] == parts[shared]:
            shared += 1
        given_split, own_split = split_of_path(given), split_of_path(folder)
        if shared < len(wanted) and (
            (not shared and wanted[0] in self._folder_names)
            or len({given_split, own_split} - {None}) > 1
        ):
            return -1
        in_scope = folder.startswith(scope)
        if not (wanted or in_scope) and (split_of_path(scope) or scope in self.folders.values):
            return -1
        if self._splits_share_names and own_split and not given_split:
            # Kaggle's train/1.png and test/1.png: a row must not stray into the other split.
            split = split_of_path(scope) or (split if split in self._splits.values else "")
            if own_split != (split or "train"):
                return -1
        same = folder == scope + given
        return shared * _SHARED_FOLDER + in_scope * _IN_SCOPE + same * _SAME_FOLDER

    def _name_scores(
        self, named: _Paths, labels: Column, rows: NDArray, images: NDArray
    ) -> NDArray:
        def same(ours: pa.Array, theirs: pa.Array) -> NDArray:
            equal = pc.equal(ours.take(images), theirs.take(rows))
            return np.asarray(equal.to_numpy(zero_copy_only=False))

        kinds, kind_of_pair = Column.combinations((self.folders.take(images), labels.take(rows)))
        is_label = np.array([_parts(folder)[:1] == _parts(label) != () for folder, label in kinds])
        return np.asarray(
            same(self._paths.names, named.names) * _SAME_NAME
            + same(self._paths.stems, named.stems) * _SAME_STEM
            + is_label[kind_of_pair] * _FOLDER_IS_LABEL
        )

    @cached_property
    def _splits_share_names(self) -> bool:
        return bool((self._splits.codes != self._splits.codes[self._groups[0].firsts]).any())


def unless_excluded(names: list[str], patterns: Iterable[str]) -> list[str]:
    """Return the names of images that `--exclude` does not explain. They may lack the suffix."""
    spellings = {
        each
        for pattern in patterns
        for each in (pattern, stem_of(pattern) if is_image(pattern) else pattern)
    }
    gone = set().union(*(matching(each, names) for each in spellings if each.strip("*?")))
    return [name for name in names if name not in gone]
