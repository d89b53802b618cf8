"""Gives each image its split and label, from the tables that name it and the folder it is in."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import TAKE_AS_ATTRIBUTES
from batchwell_service.ingest.source.folders import Folder
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import excluding, first_few
from batchwell_service.ingest.tables.beside import Beside
from batchwell_service.ingest.tables.finding import Tables
from batchwell_service.ingest.tables.index import unless_excluded
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.numbering import Group, number_classes
from batchwell_service.ingest.tables.roles.labels import IF_NA, one_to_one
from batchwell_service.ingest.tables.table import Column

T = TypeVar("T")


class Joined(NamedTuple):
    """The images that are taken, in order, with a split and a label for each."""

    places: NDArray  # in the tree's images
    splits: list[str]
    labels: list[int]
    label_counts: Counter[tuple[str, int]]
    class_names: list[str]
    labelled_by: list[str]


def join(
    tree: FileTree, folders: Sequence[Folder], tables: Tables, beside: Beside, notes: list[str]
) -> Joined:
    """Until the last step, each column here has a row for each of the tree's images."""
    used = [listing for listing in tables.listings if listing.is_used or listing.kept]
    tree.used.update(listing.file for listing in used)
    labels, listed_splits = _listed_labels(tree, used), _listed_splits(tree, used)
    order = tables.index.places_of([folder.files for folder in folders])
    order = order[~beside.is_partner[order]]
    folder_of_image = np.full(len(tree.images), -1)
    folder_of_image[order] = np.repeat(range(len(folders)), [len(f.files) for f in folders])
    classes = Column.of([*(folder.class_name for folder in folders), ""], folder_of_image)
    folder_splits = Column.of([*(folder.split or "" for folder in folders), ""], folder_of_image)
    _check_unread(tree, tables, labels.where(bool), classes, folder_splits, notes)
    for listing in used:
        _check_rows(tree, listing, notes)

    splits = _splits(tree, folder_splits, listed_splits, used)
    kinds, kind_of_image = Column.combinations([c.take(order) for c in (splits, classes, labels)])
    groups = [Group(*kind) for kind in kinds]
    labelling = [each for each in used if each.labels.cells]
    ids, class_names = number_classes([g for g in groups if g.split], labelling, tree.flags, notes)

    def images_where(test: Callable[[Group], object]) -> list[str]:
        passes = np.array([bool(test(group)) for group in groups])
        return [tree.images[image] for image in order[passes[kind_of_image]].tolist()]

    tables_named = first_few([listing.file for listing in used])
    if unlisted := images_where(lambda group: not group.split):
        cause = f"are in no split of {tables_named}"
        _lack_partners(tree, unlisted, cause, "list them, take all with --split NAME", notes)
    with_rows = {group.split for group in groups if group.label} - {*tree.flags.unlabelled_splits}
    bare = {g for g in ids if g.split in with_rows and not g.label and ids[g] < 0}
    if bare:
        cause = f"have no row with a label in {tables_named}"
        _lack_partners(
            tree, images_where(bare.__contains__), cause, "add their rows", notes, f". {IF_NA}"
        )
    if by_folder := images_where(lambda g: g.split in with_rows and not g.label and ids[g] >= 0):
        notes.append(f"{len(by_folder):,} image(s) have no row, and keep the class of their folder")

    kept = np.array([bool(group.split) and group not in bare for group in groups])[kind_of_image]
    taken = np.flatnonzero(kept)
    for lacks, cause, table in beside.lacking(order[taken], splits.codes[order[taken]]):
        if len(lacking := taken[lacks & kept[taken]]):
            remedy = f"add what they lack, do without the table with {excluding(table)}"
            _lack_partners(tree, _picked(tree.images, order[lacking]), cause, remedy, notes)
            kept[lacking] = False
    counts = Counter[tuple[str, int]]()
    for group, size in zip(groups, np.bincount(kind_of_image[kept]).tolist(), strict=False):
        if size:
            counts[group.split, ids[group]] += size
    if not counts:
        raise InvalidInput(f"{tables_named} leaves no image: give another table with --labels")
    return Joined(
        order[kept],
        _picked([group.split for group in groups], kind_of_image[kept]),
        _picked([ids.get(group, -1) for group in groups], kind_of_image[kept]),
        counts,
        class_names,
        [f"{each.file} ({each.labels.column})" for each in labelling],
    )


def _picked(values: Sequence[T], places: NDArray) -> list[T]:
    return list(np.array(values, object)[places].tolist())


def _lack_partners(
    tree: FileTree, names: list[str], cause: str, remedy: str, notes: list[str], hint: str = ""
) -> None:
    fact = f"{len(names):,} image(s) {cause}, such as {first_few(names)}"
    if not tree.flags.skip_bad:
        raise InvalidInput(f"{fact}: {remedy}, or leave them out with --skip-bad{hint}")
    notes.append(f"{fact}, and were left out")


def _check_rows(tree: FileTree, listing: Listing, notes: list[str]) -> None:
    """Rows without an image are to be expected if a flag takes only some of the images."""
    if len(absent := np.flatnonzero(listing.images < 0)):
        names = [
            str(name or "") for name in listing.table.column(listing.key).take(absent).to_pylist()
        ]
        missing = unless_excluded(names, tree.flags.exclude)
        fact = (
            f"{len(absent):,} row(s) of {listing.file} name no image, or several, such as "
            + ", ".join(f"{name:.80}" or "an empty cell" for name in (missing or names)[:3])
        )
        if missing and not (tree.flags.skip_bad or tree.chosen):
            raise InvalidInput(
                f"{fact}: add the images, give their paths, or leave the rows out with --skip-bad"
                + ("" if listing.is_used else f", or the table with {excluding(listing.file)}")
            )
        notes.append(f"{fact}, and were left out")


def _check_unread(
    tree: FileTree,
    tables: Tables,
    by_tables: NDArray,
    classes: Column,
    folder_splits: Column,
    notes: list[str],
) -> None:
    """What a table may say, but was not read, is a doubt unless something else says it."""
    flags, listings = tree.flags, tables.listings
    is_labelled = by_tables | classes.where(bool)
    # Kaggle's test.csv has the columns of train.csv that are not its labels.
    labelled = (each for each in listings if is_labelled[each.found].all())
    harmless = {name for each in labelled for name in each.table.column_names}
    for listing in listings:
        labels = listing.labels
        if labels.doubt and not is_labelled[listing.found].all():
            if not (labels.candidates and labels.candidates <= harmless):
                raise InvalidInput(labels.doubt)
        elif not by_tables[listing.found].any() and _rivals(listing, classes):
            raise InvalidInput(
                f"{labels.doubt}. If the folders are the classes, give --class-depth 1"
            )
        elif labels.candidates and listing.is_used:
            notes.append(
                f"{listing.file}'s {first_few(sorted(labels.candidates))} gave no labels, since "
                "the images have others: --label-column takes a column"
            )
    if tables.label_doubts and not is_labelled.any() and flags.class_depth is None:
        raise InvalidInput(tables.label_doubts[0])
    has_splits = any(folder_splits.values) or flags.gives_splits
    for listing in listings:
        by_others = any(each.splits for each in listings if each is not listing)
        if listing.split_doubt and not by_others and len(set(folder_splits.values) - {""}) < 2:
            raise InvalidInput(listing.split_doubt)
    if tables.split_doubts and not has_splits and not any(each.splits for each in listings):
        raise InvalidInput(tables.split_doubts[0])


def _rivals(listing: Listing, classes: Column) -> bool:
    """Whether columns that may be labels sort the images, and none does so as the folders do."""
    rows, table = np.flatnonzero(listing.images >= 0), listing.source
    named = (
        [n for n in table.numbers if table.name(n) in listing.labels.candidates] if table else []
    )
    columns = [table.column(n).take(rows) for n in named if table and table.column(n).values[1:]]
    pairs = (Column.combinations((each, classes.take(listing.found)))[0] for each in columns)
    return bool(columns) and not any(map(one_to_one, pairs))


def _listed_labels(tree: FileTree, listings: list[Listing]) -> Column:
    columns = [(each, each.labels.cells) for each in listings if each.labels.cells]
    clash = (
        "{file} gives {image} the label {new:.40}, and it already has {old:.40}. Choose tables "
        f"with --labels, or if it is multi-label, {TAKE_AS_ATTRIBUTES}"
    )
    return _merged(tree, columns, clash)


def _listed_splits(tree: FileTree, listings: list[Listing]) -> Column:
    clash = (
        "{file} puts {image} in {new}, and it is already in {old}: give --labels for each list to "
        "use, or --split NAME to ignore their splits"
    )
    return _merged(tree, [(each, each.splits) for each in listings if each.splits], clash)


def _merged(tree: FileTree, columns: Iterable[tuple[Listing, Column]], clash: str) -> Column:
    """Return each image's value. `clash` is the message for an image that has two."""
    places, merged = {"": 0}, np.zeros(len(tree.images), np.int64)
    for listing, column in columns:
        codes = np.array([places.setdefault(v, len(places)) for v in column.values])[column.codes]
        given = (listing.images >= 0) & (codes > 0)
        images, codes = listing.images[given], codes[given]
        earlier = merged[images]
        merged[images[::-1]] = np.where(earlier, earlier, codes)[::-1]
        if (differs := merged[images] != codes).any():
            image, texts = images[row := differs.argmax()], list(places)
            new, old = texts[codes[row]], texts[merged[image]]
            raise InvalidInput(
                clash.format(file=listing.file, image=tree.images[image], new=new, old=old)
            )
    return Column(list(places), merged)


def _splits(tree: FileTree, of_folders: Column, listed: Column, used: list[Listing]) -> Column:
    """With a list of train, what no list names belongs nowhere. Without one, it is train."""
    if tree.chosen:
        return Column.of(tree.chosen[file].split for file in tree.images)
    pairs, pair_of_image = Column.combinations((of_folders, listed))
    has_train = any(split == "train" for _, split in pairs)
    for origin, split in () if tree.flags.labels else filter(all, pairs):
        if split != origin and (split in of_folders.values or not has_train):
            raise InvalidInput(
                f"{first_few([each.file for each in used if each.splits])} would move images from "
                f"the folder of {origin} to {split}: confirm that with --labels FILE for each "
                "table, or go by the folders with --split NAME=SUBPATH for each"
            )
    rest = "" if has_train else "train"
    splits = (tree.flags.only_split or split or origin or rest for origin, split in pairs)
    return Column.of(splits, pair_of_image)
