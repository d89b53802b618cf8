"""What a reader is given, and what it gives back."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from batchwell.errors import InvalidInput
from batchwell.wire import Array

CHUNK_BYTES = 8 << 20


class Chunk(NamedTuple):
    split: str
    images: Array  # uint8 NCHW
    labels: Array


@dataclass(frozen=True)
class Contents:
    """A reader's answer. The work happens as `chunks` is consumed."""

    layout: str
    chunks: Iterable[Chunk]
    class_names: Sequence[str] = ()


class Source:
    """The files under a folder, by relative path."""

    def __init__(self, name: str, root: Path) -> None:
        self.name = name
        self._root = root
        self.files = sorted(_walk(root))

    def path(self, file: str) -> Path:
        return self._root / file

    def find(self, pattern: str) -> list[str]:
        """Return the files, at any depth, whose whole name matches, whatever its case."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [file for file in self.files if matches(file.rpartition("/")[2])]

    def require(self, name: str, pattern: str | None = None) -> Path:
        """Return the file that a layout needs."""
        found = self.find(pattern or re.escape(name))
        if not found:
            raise InvalidInput(f"{name} is missing from the source")
        return self.path(found[-1])


def _walk(root: Path) -> Iterator[str]:
    for folder, _, names in os.walk(root):
        yield from ((Path(folder) / name).relative_to(root).as_posix() for name in names)
