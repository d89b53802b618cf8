"""One module for each layout. They are found by listing this folder.

A module has `EXPECTS`, which describes the layout to a user, `RANK` (the lowest is tried first),
and `read(tree) -> Contents | None`. It returns None for files that are not its kind, and raises
`InvalidInput` for files that are its kind but are damaged or incomplete. It tells the tree of
each file that it uses, and asks `tree.split_of` before it names a split.
"""

import importlib
import pkgutil
from typing import Protocol, cast

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.tree import FileTree

LAST_RESORT = 100  # the rank of a layout that is tried only if no other knows the files
_FOLDERS = "image-folders"


class Layout(Protocol):
    """What a module of this folder provides."""

    EXPECTS: str
    RANK: int

    def read(self, tree: FileTree) -> Contents | None: ...


def all_layouts() -> dict[str, Layout]:
    """Return the layouts by the names that `--layout` takes."""
    layouts = {
        name.replace("_", "-"): cast(Layout, importlib.import_module(f"{__name__}.{name}"))
        for _, name, _ in pkgutil.iter_modules(__path__)
    }
    return dict(sorted(layouts.items(), key=lambda pair: pair[1].RANK))


def layouts_for(flags: Flags) -> dict[str, Layout]:
    layouts, asked = all_layouts(), flags.layout
    if asked and asked not in layouts:
        raise InvalidInput(f"--layout {asked!r:.80} is unknown: give one of {', '.join(layouts)}")
    if flags.labels or flags.class_depth:
        if asked not in (None, _FOLDERS):
            raise InvalidInput(
                f"--labels and a --class-depth above 0 need --layout {_FOLDERS}. For {asked}, "
                "--label-column chooses the labels"
            )
        asked = _FOLDERS
    return {asked: layouts[asked]} if asked else layouts
