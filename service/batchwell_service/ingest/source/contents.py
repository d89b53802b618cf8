"""What a layout gives back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from batchwell._core.arrays import NDArray

CHUNK_BYTES = 8 << 20

PartnerKind = Literal["image", "mask", "array"]


class Partner(NamedTuple):
    """A file that belongs to a sample, and has yet to be decoded."""

    kind: PartnerKind
    name: str  # for messages
    data: str | bytes  # a path, or the file's bytes


# A sample's value in each column but `image` and `label`. A list of strings is variants.
Row = Mapping[str, str | list[str] | NDArray | Partner]


class Chunk(NamedTuple):
    """Some decoded images of one split, with their labels."""

    split: str
    images: NDArray  # uint8 NCHW
    labels: NDArray
    others: Sequence[Row] = ()


class Encoded(NamedTuple):
    """An image that has yet to be decoded."""

    split: str
    name: str  # for messages
    label: int
    data: str | bytes  # a path, or the file's bytes
    others: Row = {}  # noqa: RUF012


@dataclass(frozen=True)
class Contents:
    """A layout's answer: either `chunks`, or a function that lists encoded `images`."""

    layout: str
    chunks: Iterable[Chunk] = ()
    images: Callable[[], Iterator[Encoded]] | None = None
    count: int | None = None
    class_names: Sequence[str] = ()
    notes: Sequence[str] = ()  # each changes no result. A doubt is raised, as InvalidInput
    labelled_by: Sequence[str] = ()  # the tables or columns that were taken for the labels
    paired: Sequence[str] = ()  # which files beside the images gave which column
    image_column: str | None = None  # `--image-column`, if the layout has followed it
    # With `images`, how many there are of each split and label, so that doubts precede decoding.
    label_counts: Mapping[tuple[str, int], int] | None = None
    place_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of an array, by column
