"""Gives each image its split and label, from the tables that name it and the folder it is in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress, repeat
from operator import not_
from typing import NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import (
    TAKE_THE_IMAGES_ALONE,
    as_id,
    composed,
    numbered,
    sorted_names,
)
from batchwell_service.ingest.source.folders import Folder
from batchwell_service.ingest.source.tree import FileTree, folder_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.roles import one_to_one


class Joined(NamedTuple):
    """The images that are taken, in order, with a split and a label for each."""

    files: list[str]
    splits: list[str]
    labels: list[int]
    class_names: list[str]
    labelled_by: list[str]
    are_names: bool = True  # whether the labels were given as names, and not as ids


def join(
    tree: FileTree, folders: Sequence[Folder], listings: list[Listing], notes: list[str]
) -> Joined:
    _drop_what_is_settled(tree, folders, listings)
    listed_labels = _listed_labels(tree, listings, notes)
    listings = [listing for listing in listings if listing.labels or listing.splits]
    tree.used.update(listing.file for listing in listings)
    notes += [warning for listing in listings for warning in listing.notes][:20]
    listed_splits = _listed_splits(folders, listings, notes)
    # With a list of train, what no list names belongs nowhere. Without one, it is train.
    rest = None if "train" in listed_splits.values() else "train"
    files, splits, folder_classes, unlisted = (list[str]() for _ in range(4))
    for folder in folders:
        given = list(map(listed_splits.get, folder.files, repeat(folder.split or rest)))
        files += (taken := list(compress(folder.files, given)))
        splits += filter(None, given)
        folder_classes += [folder.class_name] * len(taken)
        unlisted += compress(folder.files, map(not_, given))
    if tree.flags.gives_splits:
        splits = list(map(tree.split_of, files, splits))
    if unlisted:
        notes.append(
            f"{len(unlisted):,} image(s) have no row in a list of a split, and were left out, such "
            f"as {first_few(unlisted)}: list them, or take all with --split NAME"
        )
    if not listed_labels:
        in_train = {folder.class_name for folder in folders if folder.split == "train"}
        names = sorted(set(folder_classes) - {""}, key=lambda name: (name not in in_train, name))
        ids, class_names = sorted_names(names)
        labels = [ids.get(name, -1) for name in folder_classes]
        return Joined(files, splits, labels, class_names, [])
    listed = list(map(listed_labels.get, files))
    labels, class_names = _numbers(tree, listings, listed, folder_classes, splits, notes)
    with_rows = set(compress(splits, listed))
    rowless = [
        f for f, s, label in zip(files, splits, listed, strict=True) if s in with_rows and not label
    ]
    if rowless:
        bare = sum(
            split in with_rows and label < 0 for split, label in zip(splits, labels, strict=True)
        )
        notes.append(
            f"{len(rowless):,} image(s) have no row with a label, such as {first_few(rowless)}, "
            f"and {'are unlabelled' if bare else 'keep the class of their folder'}: add their rows"
        )
    labelled_by = [f"{each.file} ({each.column})" for each in listings if each.labels]
    are_names = not all(map(_has_ids, listings))
    return Joined(files, splits, labels, class_names, labelled_by, are_names)


def _drop_what_is_settled(
    tree: FileTree, folders: Sequence[Folder], listings: list[Listing]
) -> None:
    """Take from the tables what a flag has settled, and guesses where something is known."""
    flags = tree.flags
    of_classes = {folder_of(folder.files[0]) for folder in folders if folder.class_name}
    has_names = any(each.labels and not each.is_guess and not _has_ids(each) for each in listings)
    for listing in listings:
        if flags.gives_splits:
            listing.splits = None
        if flags.class_depth is not None and not flags.labels:
            listing.labels = None
        if not (listing.is_guess and listing.labels):
            continue
        if folder_of(listing.images[0]) in of_classes or (has_names and _has_ids(listing)):
            listing.labels = None
            if listing.splits and not listing.column.startswith("column "):
                listing.notes.append(
                    f"{listing.file}'s column {listing.column} is not taken for the labels: "
                    f"--label-column {listing.column} takes it"
                )


def _has_ids(listing: Listing) -> bool:
    return all(as_id(label) is not None for label in set(listing.labels or ()) if label)


def _listed_labels(tree: FileTree, listings: list[Listing], notes: list[str]) -> dict[str, str]:
    try:
        return _agreed_labels([listing for listing in listings if listing.labels])
    except InvalidInput as error:
        if tree.flags.labels:
            raise
        notes.append(f"no table's labels are used, since {error}")
        for listing in listings:
            listing.labels = None
        return {}


def _agreed_labels(listings: list[Listing]) -> dict[str, str]:
    if len(kinds := {_has_ids(listing): listing.file for listing in listings}) > 1:
        raise InvalidInput(
            f"{kinds[True]} has class ids and {kinds[False]} names: give --labels for those of "
            "one kind"
        )
    labels: dict[str, str] = {}
    for listing in listings:
        if clash := _add(labels, listing.images, listing.labels or ()):
            raise InvalidInput(
                f"{listing.file} gives {clash[0]} the label {clash[1]:.40}, and also "
                f"{clash[2]:.40}. Choose tables with --labels, or if it is multi-label, "
                f"{TAKE_THE_IMAGES_ALONE}"
            )
    return labels


def _add(
    known: dict[str, str], images: list[str], values: Sequence[str | None]
) -> tuple[str, str, str] | None:
    """Add each image's value. Return the first image that has two, with the new and the old."""
    for image, value in zip(images, values, strict=False):
        if value and (other := known.setdefault(image, value)) != value:
            return image, value, other
    return None


def _listed_splits(
    folders: Sequence[Folder], listings: list[Listing], notes: list[str]
) -> dict[str, str]:
    splits: dict[str, str] = {}
    for listing in listings:
        if clash := _add(splits, listing.images, listing.splits or ()):
            raise InvalidInput(
                f"{listing.file} puts {clash[0]} in {clash[1]}, and it is already in {clash[2]}: "
                "give --labels for each list to use, or --split NAME to ignore their splits"
            )
    has_train = "train" in splits.values()
    with_folders = {folder.split for folder in folders}
    moved = Counter(
        (folder.split, split)
        for folder in folders
        if splits and folder.split
        for split in map(splits.get, folder.files)
        if split and split != folder.split and (split in with_folders or not has_train)
    )
    for (origin, split), count in moved.items():
        notes.append(
            f"the lists move {count:,} image(s) from the folder of {origin} to {split}: to go by "
            "the folders, give --split NAME=SUBPATH for each"
        )
    return splits


def _numbers(
    tree: FileTree,
    listings: list[Listing],
    listed: list[str | None],
    folder_classes: list[str],
    splits: list[str],
    notes: list[str],
) -> tuple[list[int], list[str]]:
    """Return the labels and class names. An image without a row may take its folder's class."""
    kinds = set(zip(folder_classes, listed, strict=True))
    pairs = {(name, label) for name, label in kinds if name and label}
    given = {label for _, label in kinds if label}
    folder_names = {name for name, _ in kinds if name}
    if not (agree := one_to_one(pairs)):
        if not tree.flags.labels:
            notes.append(
                f"the tables' labels differ from the folders {first_few(sorted(folder_names))}, "
                "and were taken: --labels FILE confirms that, and --class-depth 1 takes the "
                "folders"
            )
        are_classes = set(map(composed, given)) <= set(map(composed, folder_names))
        if not are_classes:
            with_rows = set(compress(splits, listed))
            folder_classes = [
                "" if s in with_rows else n for n, s in zip(folder_classes, splits, strict=True)
            ]
    label_of = dict(pairs) if agree else {}
    needed = set(compress(folder_classes, map(not_, listed))) - {""}
    if unseen := needed - label_of.keys():
        label_of |= _labels_of_folders(unseen, folder_names, label_of, given, notes)
    texts = [
        label or label_of.get(name) for label, name in zip(listed, folder_classes, strict=True)
    ]
    ids, class_names = numbered(sorted(set(filter(None, texts))))
    if not class_names:
        ranks = sorted_names(folder_names)[0]
        moved = [
            name
            for name, label in label_of.items()
            if as_id(label) not in (ranks[name], as_id(name))
        ]
        if moved and not tree.flags.labels:
            notes.append(
                f"the tables give the folder {min(moved)} the label {label_of[min(moved)]}, and "
                f"ImageFolder {ranks[min(moved)]}: --labels FILE confirms the tables, and "
                "--class-depth 1 takes the folders"
            )
        names = {label: name for name, label in label_of.items()}
        names |= {label: name for each in listings for label, name in each.names_of_ids.items()}
        by_id = {ids[label]: name for label, name in names.items() if label in ids}
        class_names = [
            by_id.get(number, str(number)) for number in range(max(by_id, default=-1) + 1)
        ]
    return [-1 if text is None else ids[text] for text in texts], class_names


def _labels_of_folders(
    unseen: set[str],
    folder_names: set[str],
    known: Mapping[str, str],
    given: set[str],
    notes: list[str],
) -> dict[str, str]:
    """Return what the tables would call the classes of folders that they do not reach."""
    given_ids = [number for number in map(as_id, given) if number is not None]
    same_numbers = all(as_id(name) == as_id(label) for name, label in known.items())
    if len(given_ids) < len(given) or (all(map(str.isdigit, folder_names)) and same_numbers):
        return {name: name for name in unseen}
    ranks = sorted_names(folder_names)[0]
    if max(given_ids) >= len(ranks) or any(
        ranks[name] != as_id(label) for name, label in known.items()
    ):
        raise InvalidInput(
            f"the tables have class ids up to {max(given_ids)}, and nothing says which the folder "
            f"{min(unseen)} has: write the folders' names in the tables, list every image, or take "
            "only the folders with --class-depth 1"
        )
    if not known:
        notes.append(
            f"the tables' class ids were taken to count the sorted folders from 0, so that "
            f"{min(ranks)} is 0: if they do not, write the folders' names in the tables"
        )
    return {name: str(ranks[name]) for name in unseen}
