"""One list of classes, from the tables' labels and the folders' names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import as_id, composed, numbered, sorted_names, united
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.shard_series import names_a_shard
from batchwell_service.ingest.source.split_names import natural_order, split_of_path
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.multi_label import MultiLabel, take_attributes
from batchwell_service.ingest.tables.roles.labels import one_to_one


class Group(NamedTuple):
    """The images of which the folders and the tables say the same. Empty text says nothing."""

    split: str
    folder_class: str
    label: str


def settle_labels(listings: Sequence[Listing], flags: Flags) -> MultiLabel | None:
    """Take out the attributes, if any, and make a label mean the same in every table."""
    tables = [each.source for each in listings if each.source]
    is_absent = tables and all(table.named(flags.label_column) is None for table in tables)
    if flags.label_column and is_absent and not flags.unlabelled:
        names = dict.fromkeys(name for t in tables for name in t.headings or t.cells.column_names)
        raise InvalidInput(
            f"--label-column {flags.label_column}: {listings[0].file} has no such column. Take "
            f"one of {first_few([*filter(None, names)], 12) or 'another source'}, or leave it out"
        )
    attributes = take_attributes(listings, flags)
    for listing in (labelled := [each for each in listings if each.labels.cells]):
        listing.keep_all_but(listing.labels.numbers)
    _renumber(sorted(labelled, key=lambda each: split_of_path(each.file) != "train"))
    return attributes


def _renumber(listings: Sequence[Listing]) -> None:
    """Where the tables' ids mean different classes, or only some have ids, go by the names."""
    columns = [each.labels.cells for each in listings if each.labels.cells]
    given = [[cell for cell in each.values if cell and as_id(cell) != -1] for each in columns]
    has_ids = [None not in map(as_id, cells) for cells in given]
    meanings = [
        {str(as_id(id_)): name for id_, name in each.labels.names_of_ids if ids}
        for each, ids in zip(listings, has_ids, strict=True)
    ]
    lists = {frozenset(each.items()) for each in meanings if each}
    is_one_kind = len({ids for ids, cells in zip(has_ids, given, strict=True) if cells}) < 2
    if is_one_kind and (len(lists) < 2 or one_to_one(frozenset().union(*lists))):
        return
    orders = (
        [meaning[id_] for id_ in sorted(meaning, key=natural_order)] or sorted(cells)
        for meaning, cells in zip(meanings, given, strict=True)
    )
    new = {name: str(n) for n, name in enumerate(united(list(orders)))}
    pairs = tuple((id_, name) for name, id_ in new.items())
    for each, column, cells, ids, meaning in zip(
        listings, columns, given, has_ids, meanings, strict=True
    ):
        names = {cell: meaning.get(str(as_id(cell))) if ids else cell for cell in cells}
        if None in names.values():
            raise InvalidInput(
                f"{each.file} has class ids that it does not name, and other files have names: "
                "write the names in it too, or leave out those of one kind with --exclude"
            )
        column = column.translate({cell: new[name] for cell, name in names.items() if name})
        each.labels = each.labels._replace(cells=column, names_of_ids=pairs)


def number_classes(
    groups: Sequence[Group], listings: Sequence[Listing], flags: Flags, notes: list[str]
) -> tuple[dict[Group, int], list[str]]:
    """Return each group's label, and the class names. One without a row may take its folder's."""
    folders = {group.folder_class for group in groups} - {""}
    if not (given := {group.label for group in groups} - {""}):
        in_train = {group.folder_class for group in groups if group.split == "train"}
        ids, names = sorted_names(sorted(folders, key=lambda name: (name not in in_train, name)))
        return {group: ids.get(group.folder_class, -1) for group in groups}, names
    tables = first_few([listing.file for listing in listings])
    pairs = {group[1:] for group in groups if group.folder_class and group.label}
    words = {composed(name) for name in folders if as_id(name) is None}
    swapped = any(composed(label) in words - {composed(name)} for name, label in pairs)
    if not (agree := one_to_one(pairs) and not swapped) and not (
        flags.labels or flags.label_column or all(map(names_a_shard, folders))
    ):
        raise InvalidInput(
            f"the labels of {tables} differ from the folders {first_few(sorted(folders))}: "
            "--labels FILE takes a table's, and --class-depth 1 the folders'"
        )
    are_classes = agree or set(map(composed, given)) <= set(map(composed, folders))
    with_rows = {group.split for group in groups if group.label}
    by_folder = {g for g in groups if not g.label and (are_classes or g.split not in with_rows)}
    label_of = {name: label for name, label in pairs if agree}
    if unseen := {group.folder_class for group in by_folder} - {"", *label_of}:
        label_of |= _labels_of_folders(unseen, folders, label_of, given, tables, flags)
    texts = {g: label_of.get(g.folder_class, "") if g in by_folder else g.label for g in groups}
    ids, names = numbered(sorted(set(filter(None, texts.values()))))
    if -1 in ids.values():
        notes.append(f"the images to which {tables} gives the label -1 are unlabelled")
    if not names:
        named = {as_id(label): name for name, label in label_of.items()}
        named |= {as_id(id_): name for each in listings for id_, name in each.labels.names_of_ids}
        last = max((number for number in named if number is not None), default=-1)
        names = [named.get(number, str(number)) for number in range(last + 1)]
    elif not flags.label_column:
        _check_words_among_ids(given, tables)
    return {group: ids.get(text, -1) for group, text in texts.items()}, names


def _check_words_among_ids(labels: set[str], tables: str) -> None:
    """Digits and letters may well be the classes of one dataset."""
    words = sorted(label for label in labels if as_id(label) is None)
    if 2 * len(words) <= len(labels) and not all(map(_is_letter, words)):
        raise InvalidInput(
            f"most labels of {tables} are class ids, but {first_few(words)} is not: mend it, or "
            "give --label-column NAME to take all for names, which are sorted as text"
        )


def _is_letter(word: str) -> bool:
    return len(word) == 1 and word.isalpha()


def _labels_of_folders(
    unseen: set[str],
    folders: set[str],
    known: Mapping[str, str],
    given: set[str],
    tables: str,
    flags: Flags,
) -> dict[str, str]:
    """Return what the tables would call the classes of folders that they do not reach."""
    ids = [number for number in map(as_id, given) if number is not None]
    same_numbers = all(as_id(name) == as_id(label) for name, label in known.items())
    if len(ids) < len(given) or (all(map(str.isdigit, folders)) and same_numbers):
        return {name: name for name in unseen}
    ranks = sorted_names(folders)[0]
    if max(ids) >= len(ranks) or any(ranks[name] != as_id(label) for name, label in known.items()):
        raise InvalidInput(
            f"{tables} has class ids up to {max(ids)}, and nothing says which the folder "
            f"{min(unseen)} has: write the folders' names in the table, list every image, or take "
            "only the folders with --class-depth 1"
        )
    if not known and not flags.labels:
        raise InvalidInput(
            f"{tables} has class ids, and nothing says which folder has which. If they count the "
            f"sorted folders from 0, so that {min(ranks)} is 0, confirm that with --labels FILE. "
            "If not, write the folders' names in the table"
        )
    return {name: str(ranks[name]) for name in unseen}
