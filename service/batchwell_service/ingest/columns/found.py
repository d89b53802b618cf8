"""What a finder of files beside the images gives back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from batchwell_service.ingest.source.contents import Partner


class Values(NamedTuple):
    """A column's value for each image that has one."""

    by_image: Mapping[str, str | list[str] | Partner]
    used: Collection[str]  # the files that gave them
    origin: str  # for the summary
    strays: Sequence[str] = ()  # what belongs to an image that is not there


class Found(NamedTuple):
    """Files that no layout is to see. They are read once it has said which images it takes."""

    name: str  # of their column
    files: Collection[str]
    read: Callable[[Sequence[str]], Values]
    without: str  # the flag that does without the column, or its own flag to leave out
