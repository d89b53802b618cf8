"""The files that a reader is given."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from batchwell.errors import InvalidInput

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff",
    ".ppm", ".pgm", ".pbm",
)  # fmt: skip

_MAX_ILLUSTRATIONS = 20  # a dataset of arrays or tables may come with a few pictures


def is_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


@dataclass
class Source:
    """Files by relative path. Some may lie in scratch, unpacked from an archive."""

    folders: Mapping[str, Path]  # where the files under each relative prefix are
    files: list[str]
    scratch: Path
    _prefixes: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self._prefixes = sorted(self.folders, key=len, reverse=True)

    @cached_property
    def images(self) -> list[str]:
        return list(filter(is_image, self.files))

    @cached_property
    def others(self) -> list[str]:
        return [file for file in self.files if not is_image(file)]

    def path(self, file: str) -> Path:
        return Path(self.location(file))

    def location(self, file: str) -> str:
        """`path` as a string, which is far quicker for a million images."""
        prefix = next(filter(file.startswith, self._prefixes))
        return f"{self.folders[prefix]}/{file[len(prefix) :]}"

    def find(self, pattern: str) -> list[str]:
        """Return the files other than images, at any depth, whose name matches in any case."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [file for file in self.others if matches(file.rpartition("/")[2])]

    def find_data(self, pattern: str) -> list[str]:
        """As `find`, but none if they look like notes kept beside a folder of images."""
        found = self.find(pattern)
        if not found or len(found) >= len(self.images):
            return found
        if len(self.images) > _MAX_ILLUSTRATIONS:
            return []
        data, pictures = (
            sum(self.path(f).stat().st_size for f in each) for each in (found, self.images)
        )
        return found if data > pictures else []

    def optional(self, pattern: str) -> Path | None:
        found = self.find(pattern)
        # Kaggle has each IDX file twice, once in a folder of the file's own name.
        if len({re.sub(r"[^/]*-ubyte/", "", file).rpartition("/")[0] for file in found}) > 1:
            raise InvalidInput(f"found both {found[0]} and {found[-1]}: give the folder of one")
        # A .gz has a checksum, and the copy beside it may be half unpacked.
        return self.path(max(found, key=lambda file: file.endswith(".gz"))) if found else None

    def require(self, name: str, pattern: str | None = None) -> Path:
        """Return the file that a layout needs."""
        if (path := self.optional(pattern or re.escape(name))) is None:
            raise InvalidInput(f"{name} is missing from the source")
        return path
