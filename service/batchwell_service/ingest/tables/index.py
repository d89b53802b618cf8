"""Finds the image that a cell names: by path or by name, with or without its suffix."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

from batchwell_service.ingest.source.classes import composed
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import (
    IMAGE_SUFFIXES,
    folder_of,
    folders_above,
    folders_holding,
    is_image,
    name_of,
)

_MANY = 16  # images of one name; past this they are told apart by their folder's name alone

_Groups = dict[str, str | list[str]]  # a list for each of a million names would take 90 MB


def stem_of(path: str) -> str:
    name = name_of(path)
    return name[: name.rfind(".")] if is_image(name) else name


def _key(path: str) -> str:
    """A spreadsheet drops a number's leading zeros, and Windows ignores case."""
    name = path.rpartition("/")[2].lower()
    stem, dot, suffix = name.rpartition(".")
    stem = stem if dot + suffix in IMAGE_SUFFIXES and stem else name
    if not stem.isascii():
        return composed(stem)
    return stem.lstrip("0") or "0" if stem.isdigit() else stem


@lru_cache(maxsize=1 << 15)
def _parts(folder: str) -> tuple[str, ...]:
    """Return a folder's names, the innermost first."""
    return tuple(part for part in composed(folder).lower().split("/")[::-1] if part.strip("."))


def _group(files: Iterable[str], key: Callable[[str], str]) -> _Groups:
    groups: _Groups = {}
    for file in files:
        if (other := groups.setdefault(name := key(file), file)) is not file:
            if isinstance(other, list):
                other.append(file)
            else:
                groups[name] = [other, file]
    return groups


def _members(groups: _Groups, key: str) -> list[str]:
    found = groups.get(key, [])
    return [found] if isinstance(found, str) else found


class ImageIndex:
    """A source's images by name."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images, self._by_name = images, _group(images, _key)
        folders = self._counts = Counter(map(folder_of, images))
        self._filled = folders_holding(folders)
        self._folder_names = {part for folder in folders for part in _parts(folder)}
        self._splits = set(map(split_of_path, folders))
        self._splits_share_names = any(
            len({split_of_path(folder_of(file)) for file in group}) > 1
            for group in self._by_name.values()
            if isinstance(group, list)
        )

    def knows(self, cell: str) -> bool:
        return _key(cell.replace("\\", "/")) in self._by_name

    def scope_of(self, table: str) -> str:
        """Return the nearest folder above a table that has images in it."""
        return next(folder for folder in folders_above(table) if folder in self._filled)

    def count_like(self, image: str, scope: str) -> int:
        """Return how many images of a folder are in the same split as this one."""
        split = split_of_path(folder_of(image))
        alike = (each for each in self._counts if split_of_path(each) == split)
        return sum(self._counts[folder] for folder in alike if folder.startswith(scope))

    def find(self, cell: str, scope: str, split: str | None, label: str | None) -> str | None:
        """Return the one image that a row names. Its split and label settle a shared name."""
        path = cell.replace("\\", "/")
        if (only := self._by_name.get(key := _key(path))) is None:
            return None
        if isinstance(only, str) and not self._splits_share_names and only.startswith(scope):
            given_folder = path.rpartition("/")[0]
            if not given_folder or f"/{only.rpartition('/')[0]}".endswith(f"/{given_folder}"):
                return only  # as for nearly every row of a large table
        found, given = _members(self._by_name, key), _parts(folder_of(path))
        if len(found) > _MANY:
            parents = given[:1] or (*_parts(scope)[:1], *_parts(label or ""), split or "train")
            groups = (_members(self._by_folder_and_name, f"{each}/{key}") for each in parents)
            found = next(filter(None, groups), [])
        if given:
            found = self._along(given, folder_of(path), found, scope)
        elif scope in self._counts or split_of_path(scope):
            found = [file for file in found if file.startswith(scope)]
        if self._splits_share_names and not split_of_path(folder_of(path)):
            # Kaggle's train/1.png and test/1.png: a row must not stray into the other split.
            wanted = split_of_path(scope) or (split if split in self._splits else "train")
            found = [file for file in found if split_of_path(folder_of(file)) in (wanted, None)]
        if len(found) > 1:
            found = _narrowed(found, path, scope, label)
        return found[0] if len(found) == 1 else None

    @cached_property
    def _by_folder_and_name(self) -> _Groups:
        return _group(self._images, lambda f: f"{''.join(_parts(folder_of(f))[:1])}/{_key(f)}")

    def _along(
        self, given: tuple[str, ...], given_folder: str, found: list[str], scope: str
    ) -> list[str]:
        """Keep the files whose folders agree longest with a path, which may be from elsewhere."""
        best, kept = -1, list[str]()
        for file in found:
            parts, shared = _parts(folder := folder_of(file)), 0
            while shared < min(len(given), len(parts)) and given[shared] == parts[shared]:
                shared += 1
            if shared < len(given) and (
                (not shared and given[0] in self._folder_names)
                or len({split_of_path(given_folder), split_of_path(folder)} - {None}) > 1
            ):
                continue
            score = 2 * shared + file.startswith(scope)
            if score > best:
                best, kept = score, []
            if score == best:
                kept.append(file)
        return kept


def _narrowed(found: list[str], path: str, scope: str, label: str | None) -> list[str]:
    tests: list[Callable[[str], bool]] = [
        lambda file: name_of(file) == name_of(path),
        lambda file: stem_of(file) == stem_of(path),
        lambda file: folder_of(file) == scope + folder_of(path),
        lambda file: is_image(path) and file.startswith(scope),
        lambda file: _parts(folder_of(file))[:1] == _parts(label or ""),
    ]
    for test in tests:
        found = list(filter(test, found)) or found
    return found
