"""One module for each layout. They are found by listing this folder.

A module has `EXPECTS`, which describes the layout to a user, `RANK` (the lowest is tried first),
and `read(source) -> Contents | None`. It returns None for files that are not its kind, and raises
`InvalidInput` for files that are its kind but are damaged or incomplete.
"""

import importlib
import pkgutil
from typing import Protocol, cast

from batchwell_service.sources.contents import Contents
from batchwell_service.sources.source import Source

LAST_RESORT = 100  # the rank of a reader that is tried only if no other knows the files


class Reader(Protocol):
    """What a module of this folder provides."""

    EXPECTS: str
    RANK: int

    def read(self, source: Source) -> Contents | None: ...


def all_readers() -> list[Reader]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    readers = (cast(Reader, importlib.import_module(name)) for name in names)
    return sorted(readers, key=lambda reader: reader.RANK)
