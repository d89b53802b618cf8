"""One module for each layout. They are found by listing this folder.

A module has `EXPECTS`, which describes the layout to a user, `RANK` (the lowest is tried first),
and `read(source) -> Contents | None`. It returns None for files that are not its kind, and raises
`InvalidInput` for files that are its kind but are damaged or incomplete. It tells the source of
each file that it uses, and asks `source.split_of` before it names a split.
"""

import importlib
import pkgutil
from typing import Protocol, cast

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.tree import FileTree

LAST_RESORT = 100  # the rank of a reader that is tried only if no other knows the files
_FOLDERS = "image-folders"


class Layout(Protocol):
    """What a module of this folder provides."""

    EXPECTS: str
    RANK: int

    def read(self, source: FileTree) -> Contents | None: ...


def all_readers() -> dict[str, Layout]:
    """Return the readers by the names that `--layout` takes."""
    readers = {
        name.replace("_", "-"): cast(Layout, importlib.import_module(f"{__name__}.{name}"))
        for _, name, _ in pkgutil.iter_modules(__path__)
    }
    return dict(sorted(readers.items(), key=lambda pair: pair[1].RANK))


def readers_for(guidance: Flags) -> dict[str, Layout]:
    readers, layout = all_readers(), guidance.layout
    if layout and layout not in readers:
        raise InvalidInput(f"--layout {layout!r:.80} is unknown: give one of {', '.join(readers)}")
    if guidance.tables or guidance.class_depth:
        if layout not in (None, _FOLDERS):
            raise InvalidInput(
                f"--labels and a --class-depth above 0 need --layout {_FOLDERS}. For {layout}, "
                "--label-column chooses the labels"
            )
        layout = _FOLDERS
    return {layout: readers[layout]} if layout else readers
