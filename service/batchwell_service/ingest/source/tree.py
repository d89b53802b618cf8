"""The files that a layout is given, and its account of those that it uses."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.source.flags import Choice, Flags
from batchwell_service.ingest.source.split_names import split_named

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff",
    ".ppm", ".pgm", ".pbm",
}  # fmt: skip

MAX_ILLUSTRATIONS = 20  # a dataset of arrays or tables may come with a few pictures
_ILLUSTRATIONS = re.compile(r"(^|/)(preview|thumbnail|asset|doc|figure|meta)s?/", re.IGNORECASE)
_BANNER = re.compile(
    "cover|banner|logo|preview|teaser|thumbnail|readme|examples?\\b|samples\\b|overview", re.I
)


def is_image(file: str) -> bool:
    return file[file.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_illustration(file: str) -> bool:
    """Whether an image that lies apart from the others is named as a picture of the dataset."""
    return bool(_ILLUSTRATIONS.search(file) or _BANNER.search(name_of(file)))


def folder_of(file: str) -> str:
    """A folder ends with "/", except the top one, which is empty."""
    return file[: file.rfind("/") + 1]


def name_of(file: str) -> str:
    return file[file.rfind("/") + 1 :]


def stem_of(file: str) -> str:
    return name_of(file).rpartition(".")[0]


def folders_above(file: str) -> list[str]:
    """Return the folders that hold a file or are a folder, from the innermost to the top."""
    return [file[: start.end()] for start in re.finditer("^|/", file)][::-1]


def folders_holding(files: Iterable[str]) -> set[str]:
    return {above for folder in set(map(folder_of, files)) for above in folders_above(folder)}


@dataclass
class FileTree:
    """Files by relative path. Some may lie in scratch, unpacked from an archive."""

    name: str  # of the dataset that is being imported
    folders: Mapping[str, Path]  # where the files under each relative prefix are
    files: list[str]
    scratch: Path
    flags: Flags
    own_split: str | None = None  # that which the source's own name says
    chosen: Mapping[str, Choice] = field(default_factory=dict)  # by `--split NAME=SUBPATH`
    beside: Sequence[str] = ()  # the files that those subpaths leave out, other than images
    used: set[str] = field(default_factory=set, init=False)
    partners: set[str] = field(default_factory=set, init=False)  # used images that are no samples
    _locations: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def images(self) -> list[str]:
        return list(filter(is_image, self.files))

    @cached_property
    def others(self) -> list[str]:
        return [file for file in self.files if not is_image(file)]

    @property
    def has_few_images(self) -> bool:
        """Whether they are too few, and too little sorted, to be a dataset."""
        return len(self.images) <= MAX_ILLUSTRATIONS and len(set(map(folder_of, self.images))) < 2

    def path(self, file: str) -> Path:
        return Path(self.location(file))

    def location(self, file: str) -> str:
        """`path` as a string, which is far quicker for a million images."""
        if (folder := folder_of(file)) not in self._locations:
            prefix = next(each for each in folders_above(folder) if each in self.folders)
            self._locations[folder] = f"{self.folders[prefix]}/{folder[len(prefix) :]}"
        return self._locations[folder] + file[len(folder) :]

    def split_of(self, file: str, guess: str | None) -> str:
        """Return the split that `--split` gives a file, the layout's guess, or the source's own."""
        choice = self.chosen.get(file)
        return (
            choice.split if choice else self.flags.only_split or guess or self.own_split or "train"
        )

    def find(self, pattern: str) -> list[str]:
        """Return the files other than images, at any depth, whose name matches in any case."""
        return _matching(pattern, self.others)

    def find_companions(self, pattern: str) -> list[str]:
        """As `find`, for labels and class names, which `--split` need not have named."""
        return _matching(pattern, [*self.others, *self.beside])

    def find_data(self, pattern: str, count: Callable[[Path], int] | None = None) -> list[str]:
        """As `find`, but none if they look like notes kept beside a folder of images.

        `count` says how many images such a file holds, and 0 if it is of another kind.
        """
        found, pictures = self.find(pattern), self.images
        if count and not self.flags.layout:
            sidecars = _named_after(pictures, found)
            if not self.count_images(sorted(sidecars)[:8], count):
                found = [file for file in found if file not in sidecars]
        if not found or len(found) >= len(pictures) or self.flags.layout:
            return found
        if len(pictures) <= MAX_ILLUSTRATIONS and self.bytes_of(found) > self.bytes_of(pictures):
            return found
        held = self.count_images(found, count) if count else 0
        illustrations = all(map(_ILLUSTRATIONS.search, pictures))
        unsorted = len(set(map(folder_of, pictures))) == 1
        return found if (held and illustrations) or (held > len(pictures) and unsorted) else []

    def count_images(self, files: Iterable[str], count: Callable[[Path], int]) -> int:
        held = 0
        for file in files:
            with suppress(BatchwellError):  # a file that cannot be read holds none
                held += count(self.path(file))
        return held

    def bytes_of(self, files: Iterable[str]) -> int:
        return sum(self.path(file).stat().st_size for file in files)

    def optional(self, pattern: str) -> str | None:
        """Return the one file whose name matches, and count it and its copies as read."""
        found = self.find(pattern) or self.find_companions(pattern)
        # Kaggle has each IDX file twice, once in a folder of the file's own name.
        if len({folder_of(re.sub(r"[^/]*-ubyte/", "", file)) for file in found}) > 1:
            raise InvalidInput(f"found both {found[0]} and {found[-1]}: give the folder of one")
        self.used.update(found)
        # A .gz has a checksum, and the copy beside it may be half unpacked.
        return max(found, key=lambda file: file.endswith(".gz"), default=None)

    def optional_path(self, pattern: str) -> Path | None:
        return self.path(file) if (file := self.optional(pattern)) else None

    def require(self, name: str, pattern: str | None = None, way_out: str = "") -> str:
        """Return the file that a layout needs."""
        if (file := self.optional(pattern or re.escape(name))) is None:
            raise InvalidInput(f"{name} is missing from the source: add it{way_out}")
        return file

    def standard_files(
        self, splits: Mapping[str, str], spelled: Callable[[str], str] = re.escape
    ) -> dict[str, str]:
        """Return the split of each file, in a layout that has fixed names for them.

        All are needed, except that an evaluation split may come alone, and that
        `--split NAME=SUBPATH` takes any of them.
        """
        present = [name for name in splits if self.find(spelled(name))]
        if any(splits[name] == "train" for name in present) and not self.chosen:
            present = list(splits)
        way_out = ", or take only the files that you have, with --split NAME=SUBPATH"
        files = {self.require(name, spelled(name), way_out): splits[name] for name in present}
        return {file: self.split_of(file, split) for file, split in files.items()}


def _named_after(pictures: Iterable[str], files: Sequence[str]) -> set[str]:
    """Return the files that are each about one picture, as the latents p0.npz or p0_flux.npz."""
    stems = set(map(stem_of, pictures)) if files else set()
    owners = {
        file: name[: end.start()]
        for file, name in zip(files, map(name_of, files), strict=True)
        for end in re.finditer("[._]", name)
        if name[: end.start()] in stems and not split_named(name[: end.start()])
    }
    return set(owners) if len(set(owners.values())) > 1 else set()  # mnist.png may show mnist.npz


def _matching(pattern: str, files: Iterable[str]) -> list[str]:
    matches = re.compile(pattern, re.IGNORECASE).fullmatch
    return [file for file in files if matches(name_of(file))]
