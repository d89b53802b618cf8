"""Image files, labelled and split by their folders and by the tables that name them."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from batchwell.errors import InvalidInput
from batchwell_service.ingest.layouts import LAST_RESORT
from batchwell_service.ingest.source.classes import as_id
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.folders import Folder, arrange, by_folder
from batchwell_service.ingest.source.split_names import split_named, split_of_path, split_within
from batchwell_service.ingest.source.tree import FileTree, folder_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.devkit import validation_images
from batchwell_service.ingest.tables.finding import find_listings
from batchwell_service.ingest.tables.join import Joined, join
from batchwell_service.ingest.tables.listing import Listing

EXPECTS = (
    "images: flat, or in class/, split/ or split/class/ folders, and perhaps a table of labels"
)
RANK = LAST_RESORT

_SHARD_NAME = re.compile(r"(.*(shard|part|batch|chunk|images?|train|fold)[-_ ]?\d+|\d+000)", re.I)
_KINDS_OF_FILE = {"images", "imgs", "masks", "labels", "annotations", "trimaps", "segmentations"}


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
        layout, (), images, len(joined.files), joined.class_names, notes, joined.labelled_by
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


def _doubts(tree: FileTree, folders: list[Folder], joined: Joined) -> Iterator[str]:
    names, settled = joined.class_names, tree.flags.class_depth is not None
    pairs = set(zip(joined.splits, joined.labels, strict=True))
    in_train = {label for split, label in pairs if split == "train"} - {-1}
    if in_train and (strangers := sorted({label for _, label in pairs} - in_train - {-1})):
        named = [names[label] if label < len(names) else str(label) for label in strangers]
        yield f"train has no image of the class {first_few(named)}: check how it is spelled"
    bare = {file for file, label in zip(joined.files, joined.labels, strict=True) if label < 0}
    if bare and bare.intersection(validation_images(tree)) and not settled:
        yield (
            "ImageNet's validation images need the devkit for their labels: put "
            "ILSVRC2012_devkit_t12.tar.gz beside them, or give it or a label table with --labels"
        )
    if joined.labelled_by:
        words = [name for name in names if as_id(name) is None]
        mostly_numbers = joined.are_names and len(words) <= len(names) / 2
        if mostly_numbers and any(len(word) > 1 for word in words):
            yield (
                f"most labels are numbers, but {first_few(words)} is not, so all were taken for "
                "names and sorted as text: mend it, or leave its cell empty"
            )
    elif names and not settled:
        yield from _no_classes(names, folders) or _renumbered(names)


def _no_classes(names: Sequence[str], folders: list[Folder]) -> list[str]:
    """Say what the class names look like, if not like classes."""
    start = f"the classes {first_few(names)} look like"
    shards = sum(bool(_SHARD_NAME.fullmatch(name)) for name in names)
    if shards >= max(len(names) - 1, 2 * len(names) / 3, 1):
        return [f"{start} shard numbers: --class-depth 0 gives no labels, and 1 confirms them"]
    if 3 * sum(bool(split_within(name)) + bool(split_named(name)) for name in names) > len(names):
        return [
            f"{start} splits: if so, give --split NAME=SUBPATH for each. --class-depth 1 confirms "
            "them"
        ]
    if {name.lower() for name in names} & _KINDS_OF_FILE:
        return [
            f"{start} kinds of file: choose a folder with --split train=SUBPATH, or confirm them "
            "with --class-depth 1"
        ]
    starts = (
        re.search(
            rf"(^|/)({re.escape(each.class_name)})/\2([^/]*/|[0-9a-f]{{14}})", each.files[0], re.I
        )
        for each in folders
        if each.class_name
    )
    if all(len(name) <= 2 for name in names) and all(starts):
        return [
            f"{start} first letters: --class-depth 2 takes the folders in them, 0 gives no labels, "
            "and 1 confirms them"
        ]
    return []


def _renumbered(names: Sequence[str]) -> list[str]:
    numbers = {label: name for label, name in enumerate(names) if name.isascii() and name.isdigit()}
    moved = [(name, label) for label, name in numbers.items() if int(name) != label]
    if not moved or 2 * len(numbers) < len(names):
        return []
    return [
        f"numbered classes are sorted as text, as ImageFolder does, so {moved[0][0]} has the label "
        f"{moved[0][1]}: --class-depth 1 confirms that, and a table given with --labels keeps the "
        "numbers"
    ]
