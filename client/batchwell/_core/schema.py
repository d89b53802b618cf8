"""What a dataset's columns hold. A sample is a row with a value in each of them."""

import re
from collections.abc import Collection
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

IMAGE, LABEL, PATH, SEGMENTATION = "image", "label", "path", "segmentation"
VARIANT = "variant"  # is not stored: it says which variant was drawn
RANDOM_WORDS = "random_words"  # nor is this, which seeds the steps that a client runs
ORIGINAL_SIZE, CROP_TOP_LEFT, FLIPPED = GEOMETRY = "original_size", "crop_top_left", "flipped"
NOT_STORED = VARIANT, RANDOM_WORDS, *GEOMETRY
OF_EACH_VIEW = RANDOM_WORDS, CROP_TOP_LEFT, FLIPPED  # as its images and masks are
DEFAULT_COLUMNS = IMAGE, LABEL

MAX_NAME_CHARACTERS = 64
MAX_TEXT_BYTES, MAX_ROW_BYTES = 1 << 20, 64 << 20
MAX_ARRAY_AXES = 8

RENAMED = {"images": IMAGE, "labels": LABEL, "mask": SEGMENTATION}
# A batch's members, a frame's tensors, what a loader says of its draws, and a URL's word for null.
_TAKEN = {
    *RENAMED, "log_det", "indices", "others", "columns", "to", "as_dict", "from_dict",
    "pixels", "erased", "counters", "shapes", "checksum",
    *NOT_STORED, "none",
}  # fmt: skip


class _Kind(BaseModel):
    """`shape` and `dtype` are those of one value. The shape is None where the samples' differ."""

    model_config = ConfigDict(frozen=True)

    variants: int = 1  # the most values that a sample has
    from_views: bool = False  # whether they were made from differently augmented images


class Image(_Kind):
    """A picture of uint8 levels."""

    kind: Literal["image"] = "image"
    dtype: ClassVar[str] = "uint8"
    channels: int
    shape: tuple[int, int, int] | None


class Mask(_Kind):
    """A class id for each pixel."""

    kind: Literal["mask"] = "mask"
    dtype: Literal["uint8", "uint16"]
    shape: tuple[int, int] | None


class Class(_Kind):
    """A class id, or -1 for none. The names of `label`'s classes are its dataset's."""

    kind: Literal["class"] = "class"
    dtype: ClassVar[str] = "int64"
    shape: ClassVar[tuple[int, ...]] = ()
    names: tuple[str, ...] = ()


class Array(_Kind):
    """Numbers of one shape and dtype."""

    kind: Literal["array"] = "array"
    dtype: str
    shape: tuple[int, ...]
    names: tuple[str, ...] = ()  # of each place, as attributes have


class Text(_Kind):
    """A string."""

    kind: Literal["text"] = "text"
    dtype: ClassVar[str] = "str"
    shape: ClassVar[tuple[int, ...]] = ()
    longest: int  # in bytes of UTF-8
    fewest_variants: int = 1


Kind = Annotated[Image | Mask | Class | Array | Text, Field(discriminator="kind")]
WORDS_KIND = Array(dtype="int64", shape=(4,))


def may_hold(column: str, kind: str) -> bool:
    """`label` may be a regression target or a caption, as a pair's second part may."""
    return kind in {IMAGE: ("image",), LABEL: ("class", "array", "text")}.get(column, kind)


def is_column_name(name: str) -> bool:
    usable = name.isidentifier() and len(name) <= MAX_NAME_CHARACTERS
    return usable and name not in _TAKEN and not name.startswith("__")


def column_name(given: str, others: Collection[str] = ()) -> str:
    """Return the name to store a user's column under, which none of the others has."""
    letters = "".join(each if f"_{each}".isidentifier() else "_" for each in given.strip())
    stem = re.sub("^_+", "_", RENAMED.get(given, letters))
    stem = (stem if stem.isidentifier() else f"_{stem}")[:MAX_NAME_CHARACTERS]
    name, number = stem, 1
    while name in others or not is_column_name(name):
        name = f"{stem[: MAX_NAME_CHARACTERS - 4].rstrip('_') or 'column'}_{(number := number + 1)}"
    return name
