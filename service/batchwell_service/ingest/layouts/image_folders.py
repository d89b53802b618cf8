"""Image files, labelled and split by their folders and by the tables that name them."""

import gc
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from batchwell.errors import InvalidInput
from batchwell_service.ingest.layouts import LAST_RESORT
from batchwell_service.ingest.source.class_folders import check_class_folders
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.folders import Folder, arrange, by_folder
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of
from batchwell_service.ingest.tables.finding import find_listings
from batchwell_service.ingest.tables.join import Joined, join
from batchwell_service.ingest.tables.listing import Listing

EXPECTS = (
    "images: flat, or in class/, split/ or split/class/ folders, and perhaps a table of labels"
)
RANK = LAST_RESORT


def read(tree: FileTree) -> Contents | None:
    if not tree.images:
        return None
    notes: list[str] = []
    with _without_garbage_collection():
        listings = find_listings(tree, notes)
        folders = _folders(tree, listings, notes)
        joined = join(tree, folders, listings, notes)
    tree.used.update(tree.images)  # those that are left out have a warning of their own
    notes += _doubts(tree, folders, joined)

    def images() -> Iterator[Encoded]:
        for file, split, label in zip(joined.files, joined.splits, joined.labels, strict=True):
            yield Encoded(split, file, label, tree.location(file))

    van_den_oord = not joined.class_names and all(
        re.search(r"(train|valid)_(32x32|64x64)/$", folder_of(each.files[0])) for each in folders
    )
    layout = "ImageNet (van den Oord)" if van_den_oord else "image folders"
    return Contents(
        layout,
        (),
        images,
        len(joined.files),
        joined.class_names,
        notes,
        joined.labelled_by,
        label_counts=Counter(zip(joined.splits, joined.labels, strict=True)),
    )


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """With a million rows, looking for cycles among them would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _folders(tree: FileTree, listings: list[Listing], notes: list[str]) -> list[Folder]:
    """Folders that make no sense do not matter if tables label most of the images."""
    labelled = [each.images for each in listings if each.labels]
    by_tables = 2 * sum(map(len, labelled)) > len(tree.images) and not tree.flags.class_depth
    about_folders: list[str] = []
    try:
        folders = arrange(tree, about_folders)
    except InvalidInput:
        if not by_tables:
            raise
    else:
        kept = {folder_of(each.files[0]) for each in folders}
        everything_kept = sum(len(each.files) for each in folders) == len(tree.images)
        labelled_kept = (folder_of(file) in kept for each in labelled for file in each)
        if everything_kept or not by_tables or all(labelled_kept):
            notes += about_folders
            return folders
    return [
        Folder(files, split_of_path(path), "") for path, files in by_folder(tree.images).items()
    ]


def _doubts(tree: FileTree, folders: list[Folder], joined: Joined) -> list[str]:
    return [] if joined.labelled_by else check_class_folders(tree, folders)
