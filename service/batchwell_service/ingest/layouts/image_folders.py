"""Image files, labelled and split by their folders and by the tables that name them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from batchwell.errors import InvalidInput
from batchwell_service.ingest.layouts import LAST_RESORT
from batchwell_service.ingest.source.class_folders import check_class_folders
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.folders import Folder, arrange, by_folder
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of
from batchwell_service.ingest.tables.beside import Beside
from batchwell_service.ingest.tables.finding import find_tables
from batchwell_service.ingest.tables.join import join
from batchwell_service.ingest.tables.listing import Listing

EXPECTS = (
    "images: flat, or in class/, split/ or split/class/ folders, and perhaps a table of labels"
)
RANK = LAST_RESORT


def read(tree: FileTree) -> Contents | None:
    if not tree.images:
        return None
    notes: list[str] = []
    tables = find_tables(tree)
    beside = Beside(tree, tables, notes)
    tree.partners.update(compress(tree.images, beside.is_partner))
    samples = tree
    if tree.partners:
        samples = replace(tree, files=[file for file in tree.files if file not in tree.partners])
    folders = _folders(samples, tables.listings, notes)
    joined = join(tree, folders, tables, beside, notes)
    tree.used.update(tree.images)  # those that are left out have a note of their own
    if not joined.labelled_by:
        notes += check_class_folders(tree, folders)

    kept = beside.surveyed(joined.places, joined.splits)

    def images() -> Iterator[Encoded]:
        files = map(tree.images.__getitem__, joined.places)
        rows = beside.rows(kept, joined.places, joined.splits)
        for file, split, label, row in zip(files, joined.splits, joined.labels, rows, strict=True):
            yield Encoded(split, file, label, tree.location(file), row)

    asked = [
        each.file for each in tables.listings if each.has_attributes and tree.flags.label_column
    ]
    van_den_oord = not joined.class_names and all(
        re.search(r"(train|valid)_(32x32|64x64)/$", folder_of(each.files[0])) for each in folders
    )
    return Contents(
        "ImageNet (van den Oord)" if van_den_oord else "image folders",
        images=images,
        count=len(joined.places),
        class_names=joined.class_names,
        notes=notes,
        labelled_by=joined.labelled_by or asked,
        label_counts=joined.label_counts,
        place_names=beside.place_names,
    )


def _folders(tree: FileTree, listings: list[Listing], notes: list[str]) -> list[Folder]:
    """Folders that make no sense do not matter if tables label most of the images."""
    labelled = sum(len(each.found) for each in listings if each.labels.cells or each.has_attributes)
    by_tables = 2 * labelled > len(tree.images) and not tree.flags.class_depth
    about_folders: list[str] = []
    try:
        folders = arrange(tree, about_folders)
    except InvalidInput:
        if not by_tables:
            raise
    else:
        if not by_tables or sum(len(each.files) for each in folders) == len(tree.images):
            notes += about_folders
            return folders
    return [
        Folder(files, split_of_path(path), "") for path, files in by_folder(tree.images).items()
    ]
