"""What a dataset's columns hold. A sample is a row with a value in each of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

IMAGE, LABEL = "image", "label"  # the columns of store formats 1 and 2


@dataclass(frozen=True)
class Image:
    """A picture of uint8 levels."""

    tag: ClassVar[str] = "image"
    channels: int
    shape: tuple[int, int, int] | None  # None where the samples' shapes differ


@dataclass(frozen=True)
class Class:
    """A place in `names`, or -1 for none."""

    tag: ClassVar[str] = "class"
    names: tuple[str, ...]


Kind = Image | Class
Schema = Mapping[str, Kind]
